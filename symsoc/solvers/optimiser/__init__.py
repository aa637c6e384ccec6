"""Descent on one grid and one fixed sample, which both Adaptive and the check use."""
