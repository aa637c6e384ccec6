"""From Cython text to a loaded library. Nothing here knows about SymPy or graphs."""
