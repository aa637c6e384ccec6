"""The two solvers of Archibald, Bao and Yong (2020): single samples in sgd.py, and the mesh in grid.py."""
