"""The expression graph: the one form in which everything numerical is written.

A step, a policy or a projection is built once from `Node`s. The same graph is then differentiated,
evaluated with NumPy, saved, and printed as Cython or C.
"""
