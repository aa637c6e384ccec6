"""A problem as the peers and the judge read it, with no help from symsoc."""

import numpy as np
import sympy as sp


class Plain:
    """A problem with its parameters substituted and its symbols renamed to t, x0.., u0.."""

    def __init__(self, spec):
        self.t = sp.Symbol("t", real=True)
        self.x = sp.symbols(f"x:{len(spec['states'])}", real=True)
        self.u = sp.symbols(f"u:{len(spec['controls'])}", real=True)
        names = {s: sp.sympify(v) for s, v in spec.get("parameters", {}).items()}
        names |= dict(zip([spec["time"], *spec["states"], *spec["controls"]], [self.t, *self.x, *self.u], strict=False))
        self.b = sp.Matrix(spec["drift"]).xreplace(names)
        self.sigma = sp.Matrix(spec["diffusion"]).xreplace(names)
        self.f = sp.sympify(spec.get("running_cost", 0)).xreplace(names)
        self.h = sp.sympify(spec.get("terminal_cost", 0)).xreplace(names)
        self.x0 = np.array(spec["initial"], float)
        self.horizon = float(spec["horizon"])
        (self.d, self.k), self.m = self.sigma.shape, len(self.u)
        self.bounds = [spec.get("bounds", {}).get(c, (None, None)) for c in spec["controls"]]
