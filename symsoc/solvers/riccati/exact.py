"""The exact feedback of a linear-quadratic problem, from its Riccati equation. It needs no compiler."""

import os
import threading
from functools import cached_property
from typing import Any, cast

import numpy as np

from symsoc.arrays import Array
from symsoc.control.controller import Controller
from symsoc.control.formula import controller_for
from symsoc.control.law import affine_map, plain_values
from symsoc.equations.linear_quadratic import Entries, LinearQuadratic
from symsoc.errors import NoOptimumError
from symsoc.model.features import LINEAR_QUADRATIC, require_support
from symsoc.runtime.divergence import diverged
from symsoc.system.instance import Instance
from symsoc.system.quantiles import PIECES
from symsoc.system.time_grid import TimeGrid, resolving_steps

_ACCURACY = 1e-7  # of the gains, between the knots
_MOST_NUMBERS = 4e6
_LSODA_LOCKS: dict[int, threading.Lock] = {}  # by process, since a fork would copy a lock that is held


def _lsoda_lock() -> threading.Lock:
    """Before SciPy 1.17, LSODA keeps its state in globals, so a process can run only one integration at a time."""
    return _LSODA_LOCKS.setdefault(os.getpid(), threading.Lock())


class _Matrix:
    """A matrix of coefficients, at many times at once."""

    def __init__(self, instance: Instance, entries: Entries, shape: tuple[int, int]) -> None:
        nodes = {index: instance.system.lower(entry) for index, entry in entries.items()}
        self._fixed, self._values = np.zeros((1, *shape)), instance.values
        for index, node in nodes.items():
            self._fixed[(0, *index)] = node.data if node.op == "const" else 0
        self._varying = {index: node for index, node in nodes.items() if node.op != "const"}
        self._rows, self._columns = np.array(list(self._varying), int).reshape(-1, 2).T

    def __call__(self, times: Array) -> Array:
        if not self._varying:
            return self._fixed
        result = self._fixed.repeat(len(times), axis=0)
        result[:, self._rows, self._columns] = self._values.table(list(self._varying.values()), times)
        return result


class Exact:
    """The value function is z'V z / 2 in z = (x, 1)."""

    def __init__(self, instance: Instance) -> None:
        self.instance = instance
        require_support("The Riccati equation", LINEAR_QUADRATIC, instance.evidence)
        self.problem = lq = cast(LinearQuadratic, instance.system.linear_quadratic)
        self._drift = _Matrix(instance, lq.drift, (lq.states, lq.size))
        self._noise = _Matrix(instance, lq.noise, (len(lq.noise_entries), lq.size))
        self._running = _Matrix(instance, lq.running, (lq.size, lq.size))
        self.control_error = 10 * _ACCURACY
        self._unused = lq.unused_controls
        self._noisy, noises = np.array(lq.noise_entries, int).reshape(-1, 2).T
        self._same_noise = noises[:, None] == noises
        self._grid = TimeGrid.over(instance.horizon, 1, instance.breaks)
        self._longest_step = instance.horizon / resolving_steps(instance, 4)
        final = _Matrix(instance, lq.terminal, (lq.states + 1,) * 2)(np.array([instance.horizon]))[0]
        with np.errstate(all="ignore"), _lsoda_lock():
            # A rough pass finds the size of each entry, which the absolute tolerance of the fine one needs.
            size = np.abs(final).max() + instance.horizon * np.abs(self._running(instance.probe_times[:65])).max()
            self._integrate(final, 1e-5, np.full(final.shape, 1e-14 * size))
            sizes = np.sqrt(np.maximum(self._largest, 1e-14 * self._largest.max()))
            self._start = self._integrate(final, 1e-11, 1e-12 * np.outer(sizes, sizes))

    def _quadratic(self, times: Array, value: Array) -> Array:
        """The matrix of the Hamilton-Jacobi-Bellman operator, in (x, 1, u)."""
        d, noise = self.problem.states, self._noise(times)
        whole = (
            self._running(times)
            + noise.transpose(0, 2, 1) @ (value[:, self._noisy][:, :, self._noisy] * self._same_noise) @ noise
        )
        push = value[:, :, :d] @ self._drift(times)
        whole[:, : d + 1] += push
        whole[:, :, : d + 1] += push.transpose(0, 2, 1)
        whole[:, self._unused, self._unused] = 1
        return whole

    def _gains(self, whole: Array) -> Array:
        z = self.problem.states + 1
        return -np.linalg.solve(whole[:, z:, z:], whole[:, z:, :z])

    def _integrate(self, value: Array, relative: float, absolute: Array) -> Array:
        from scipy import integrate

        z, horizon, edges = len(value), self.instance.horizon, self._grid.times
        method = integrate.LSODA if z <= 12 else integrate.DOP853
        times, pieces, self._largest = [horizon], [], np.abs(value.diagonal())
        for low, high in zip(edges[-2::-1], edges[:0:-1], strict=True):
            inside = low + 1e-12 * horizon, high - 1e-12 * horizon

            def operator(t: float, flat: Array, inside: tuple[float, float] = inside) -> Array:
                square = flat.reshape(1, z, z)
                return self._quadratic(
                    np.array([min(max(t, inside[0]), inside[1])]), (square + square.transpose(0, 2, 1)) / 2
                )

            def slope(t: float, flat: Array) -> Array:
                whole = operator(t, flat)
                return -(whole[:, :z, :z] + whole[:, :z, z:] @ self._gains(whole)).ravel()

            self._require_definite(high, operator(high, value.ravel())[0, z:, z:])
            solver = method(
                slope,
                high,
                value.ravel(),
                low,
                rtol=relative,
                atol=absolute.ravel() + 1e-300,
                max_step=self._longest_step,
            )
            first = np.linalg.eigvalsh(operator(high, solver.y)[0, z:, z:])[0]
            while solver.status == "running":
                solver.step()
                hessian = operator(solver.t, solver.y)[0, z:, z:]
                if solver.status == "failed" or solver.t == times[-1] or diverged(solver.y):
                    self._require_definite(
                        solver.t, np.nan_to_num(hessian, nan=1.0) - 1e-3 * first * np.eye(len(hessian))
                    )
                    raise NoOptimumError(
                        f"The Riccati equation blows up at t = {solver.t:.4g}, so the cost is unbounded below. Shorten "
                        "the horizon, raise the control's cost, or check the signs of the state costs."
                    )
                self._require_definite(solver.t, hessian)
                times.append(solver.t)
                pieces.append(solver.dense_output())
                self._largest = np.maximum(self._largest, np.abs(solver.y.reshape(z, z).diagonal()))
            value = solver.y.reshape(z, z)
        self._value = integrate.OdeSolution(times, pieces)
        return value

    @staticmethod
    def _require_definite(time: float, hessian: Array) -> None:
        sizes = np.sqrt(np.abs(hessian.diagonal()))
        if not (np.all(hessian.diagonal() > 0) and np.linalg.eigvalsh(hessian / np.outer(sizes, sizes))[0] > 1e-13):
            raise NoOptimumError(
                f"The Hessian in the controls, R + Σ DᵀPD, is indefinite or singular at t = {time:.4g}: it is not "
                "positive definite, so there is no optimal feedback. Add a quadratic running cost on each control."
            )

    def _rows(self, times: Array) -> Array:
        z = self.problem.states + 1
        rows = []
        for part in np.array_split(times, 1 + len(times) * self.problem.size**2 // 1_000_000):
            rows.append(
                self._gains(self._quadratic(part, self._value(part).T.reshape(-1, z, z))).reshape(len(part), -1)
            )
        return np.concatenate(rows)

    @cached_property
    def controller(self) -> Controller:
        """The gains at knots close enough that straight lines between them are exact to about 1e-7."""
        horizon, edges = self.instance.horizon, self._grid.times
        slack = 1e-11 * horizon
        steps = np.setdiff1d(np.append(self._value.ts, np.linspace(0, horizon, 17)), edges)
        steps = steps[
            np.abs(steps[:, None] - edges[np.searchsorted(edges, steps)[:, None] - np.arange(2)]).min(axis=1)
            > 100 * slack
        ]
        knots, nudges = (
            np.concatenate([edges[:-1], edges[1:], steps]),
            np.repeat([slack, -slack, 0], [len(edges) - 1] * 2 + [len(steps)]),
        )
        rows = self._rows(knots + nudges)
        order = np.argsort(knots + nudges)
        knots, rows = knots[order], rows[order]
        check = np.flatnonzero(np.diff(knots) > 100 * slack)
        while len(check) and rows.size < _MOST_NUMBERS:
            middles = (knots[check] + knots[check + 1]) / 2
            exact, sizes = self._rows(middles), np.abs(rows).max(axis=0)
            wrong = np.any(
                np.abs(exact - (rows[check] + rows[check + 1]) / 2) > 4 * _ACCURACY * (sizes + 1e-7 * sizes.max()),
                axis=1,
            )
            gap = np.abs(exact - (rows[check] + rows[check + 1]) / 2).max() / (sizes.max() or 1)
            self.control_error = 10 * _ACCURACY + gap * bool(wrong.any())
            knots, rows = np.insert(knots, check + 1, middles), np.insert(rows, check + 1, exact, axis=0)
            left = (check + np.arange(len(check)))[
                wrong & (middles - knots[check + np.arange(len(check))] > 1e4 * slack)
            ]
            check = np.column_stack([left, left + 1]).ravel()
        return controller_for(self.instance, affine_map(self.problem.states, self.problem.controls), knots, rows)

    @cached_property
    def _initial(self) -> Array:
        """(x, 1) at the start: (replicates, points, states + 1), from scrambled Sobol points if it is random."""
        instance, draws = self.instance, len(self.instance.model.draws)
        if not draws:
            return np.append(instance.typical_start, 1)[None, None]
        from scipy import special, stats

        count = 1 << max(16 - instance.system.states.bit_length(), 8)
        normals = special.ndtri(
            np.concatenate([stats.qmc.Sobol(draws, seed=r).random(count) for r in range(8)]) + 2.0**-31
        )
        values = []
        for z, (knots, heights, slopes) in zip(normals.T, instance.quantiles[:-1].reshape(-1, 3, PIECES), strict=True):
            piece = np.searchsorted(knots[1:], z, side="right")
            values.append(heights[piece] + slopes[piece] * (z - knots[piece]))
        start = instance.values.table(instance.system.initial, np.zeros(len(normals)), draw=values)
        return np.column_stack([start, np.ones(len(start))]).reshape(8, count, -1)

    @property
    def cost(self) -> tuple[float, float]:
        costs = np.einsum("rpi,rpi->r", self._initial @ self._start, self._initial) / (2 * self._initial.shape[1])
        size = float(np.mean(np.abs(self._initial) @ np.abs(self._start) * np.abs(self._initial)) * len(self._start))
        return float(costs.mean()), float(costs.std()) + (1e-5 if len(costs) > 1 else 1e-8) * size

    def along_mean_path(self) -> Controller:
        """With additive noise, the best open-loop control is the feedback along the mean path."""
        from scipy.integrate import solve_ivp

        feedback, shape = self.controller, (self.problem.controls, -1)

        def slope(t: float, x: Array) -> Array:
            z, now = np.append(x, 1), np.array([t])
            return self._drift(now)[0] @ np.append(z, feedback.rows_at(now).reshape(shape) @ z)

        start = self._initial.mean(axis=(0, 1))[:-1]
        horizon = self.instance.horizon
        size = np.abs(start).max() + horizon * max(
            np.abs(slope(t, start)).max() for t in self.instance.probe_times[:65]
        )
        longest = min(self._longest_step, self._grid.lengths.min() * 2)
        with _lsoda_lock():
            path: Any = solve_ivp(
                slope,
                (0, horizon),
                start,
                "LSODA",
                dense_output=True,
                rtol=1e-9,
                atol=1e-11 * size + 1e-300,
                max_step=longest,
            ).sol
        extra = np.setdiff1d(np.linspace(0, horizon, 4097), feedback.knots)
        knots, gains = np.append(feedback.knots, extra), np.concatenate([feedback.rows, feedback.rows_at(extra)])
        order = np.argsort(knots, kind="stable")
        z = np.column_stack([path(knots[order]).T, np.ones(len(knots))])
        rows = np.einsum("nij,nj->ni", gains[order].reshape(len(knots), *shape), z)
        return controller_for(self.instance, plain_values(self.problem.controls), knots[order], rows)
