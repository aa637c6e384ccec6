"""The exact solver for linear-quadratic problems."""
