"""The default solver: it chooses steps, paths and step sizes, and stops at a tolerance.

solver.py starts a ladder, or training.py for a network. A `Rung` says how fine the steps, the mesh and the sample are.
exploring.py finds the first rung's `Fit`; ladder.py then asks each of axes.py for its error, and refines the worst.
"""
