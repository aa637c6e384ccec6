"""SymPy functions that the lowering knows besides SymPy's ordinary ones."""

import sympy as sp


class LogNearOne(sp.log):
    """`log1p(z)`, held as the logarithm of 1 + z: it is guarded, walled and differentiated as any logarithm is."""

    @classmethod
    def of_excess(cls, z: sp.Expr) -> sp.Expr:
        number, rest = z.as_coeff_Add()
        return cls(1 + sp.Rational(number) + rest)  # a Float would lose its last digits to the 1

    @property
    def excess(self) -> sp.Expr:
        return self.args[0] - 1


def codegen_name(expr: sp.Basic) -> str | None:
    """The name of a function from sympy.codegen, which is slow to import."""
    return type(expr).__name__ if str(type(expr).__module__).startswith("sympy.codegen.") else None
