"""The maximum principle and the Riccati system of a Model, in SymPy and in LaTeX."""
