"""From graphs to source text. The templates own the loops; this package supplies the expressions."""
