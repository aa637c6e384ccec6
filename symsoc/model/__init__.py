"""From what the user typed to a `Model`: the same problem in SymPy, checked, and in canonical real symbols."""
