"""The Cython and C templates. They own the loops; a problem supplies only expressions."""
