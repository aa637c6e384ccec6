"""Controls as graphs: the `Law` that a kernel tunes, and the `Controller` that a Solution holds."""
