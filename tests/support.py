"""Problems and plain NumPy transcriptions that several tests share."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import sympy as sp

import symsoc
from benchmarks.plain import Plain
from symsoc import api
from symsoc.runtime.paths import Resources

ROOT = Path(__file__).parent.parent
t, x, y, u, v, a = sp.symbols("t x y u v a")


def problem(**changes):
    """dx = u dt + dW / 2 from 1, at a cost of (x² + u²) / 2."""
    spec = {"time": t, "horizon": 1, "states": [x], "controls": [u], "initial": [1], "drift": [u], "diffusion": [[0.5]]}
    return symsoc.Problem(**spec | {"running_cost": (x**2 + u**2) / 2} | changes)


REGULATOR = -sp.sinh(1 - t) / sp.cosh(1)  # its open-loop optimum
REGULATOR_COST = np.tanh(1) / 2 + 1 / 16

GENERAL = {
    "time": t,
    "horizon": 0.8,
    "states": [x, y],
    "controls": [u, v],
    "initial": [0.4, -0.3],
    "drift": [y + u * sp.cos(x), -a * x + v * y + sp.sin(t)],
    "diffusion": [[x * u / 3, 0.2, 0], [v / 4, sp.sin(y) / 5, x * y / 6 + t / 10]],
    "running_cost": x**2 + x * y * u + (u**2 + v**2) / 2 + sp.exp(-t) * y**2,
    "terminal_cost": x**2 * y + sp.cos(y) + x**4,
    "parameters": {a: 0.7},
}


def request(problem, solver, policy=None, steps=None, guess=None):
    return api._request(problem._instance, solver, policy, steps, guess, 0, Resources(2), False)


def relative(found, exact):
    return np.linalg.norm(np.subtract(found, exact)) / np.linalg.norm(exact)


def run_python(code, *arguments, **options):
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True, cwd=ROOT, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


class Transcription:
    """The paper's formulas, by SymPy's own differentiation, for one point at a time."""

    def __init__(self, spec):
        self.p = p = Plain(spec)
        Y, Z = sp.Matrix(sp.symbols(f"Y:{p.d}")), sp.Matrix(p.d, p.k, sp.symbols(f"Z:{p.d * p.k}"))
        H = sp.Matrix([p.b.dot(Y) + sum(p.sigma.multiply_elementwise(Z)) + p.f])

        def function(matrix, *more, flat=True):
            numeric = sp.lambdify([p.t, p.x, p.u, *more], matrix)
            return lambda *args: np.array(numeric(*args[:3], *map(np.ravel, args[3:])), float).reshape(
                -1 if flat else matrix.shape
            )

        self.b, self.sigma = function(p.b), function(p.sigma, flat=False)
        self.h_x, self.h_xx = function(sp.Matrix([p.h]).jacobian(p.x)), function(sp.hessian(p.h, p.x), flat=False)
        self.H_x, self.H_u = (function(H.jacobian(by), list(Y), list(Z)) for by in (p.x, p.u))

    def step(self, time, dt, state, control, normals):
        return state + self.b(time, state, control) * dt + self.sigma(time, state, control) @ normals * dt**0.5

    def terminal(self, state, control):
        at = self.p.horizon, state, control
        return self.h_x(*at), self.h_xx(*at) @ self.sigma(*at)

    def path_gradient(self, control, normals, first=0, start=None):
        """(3.33) and (3.34), and the bracket of (3.35) at each step. control(n, x) is the control of step n."""
        steps = len(normals)
        dt = self.p.horizon / steps
        states = {first: self.p.x0 if start is None else start}
        for n in range(first, steps):
            states[n + 1] = self.step(n * dt, dt, states[n], control(n, states[n]), normals[n])
        Y, Z = self.terminal(states[steps], control(steps - 1, states[steps]))
        gradient = np.zeros((steps, self.p.m))
        for n in reversed(range(first, steps)):
            later = control(min(n + 1, steps - 1), states[n + 1])
            Y, Z = Y + self.H_x((n + 1) * dt, states[n + 1], later, Y, Z) * dt, np.outer(Y, normals[n]) / dt**0.5
            gradient[n] = self.H_u(n * dt, states[n], control(n, states[n]), Y, Z)
        return gradient
