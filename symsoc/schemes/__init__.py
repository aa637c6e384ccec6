"""Time-stepping schemes, and the blocks of a kernel that follow from a scheme and a law."""
