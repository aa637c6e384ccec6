"""What `solve` returns."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from symsoc import files
from symsoc.arrays import Array
from symsoc.codegen.c_export import c_source
from symsoc.control.controller import Controller
from symsoc.equations.names import text_latex, variable_latex
from symsoc.errors import BuildError, ProblemError
from symsoc.estimates.cost import Estimate, assess, estimate_cost, first_grid, first_noise
from symsoc.estimates.running import Driven, read_hold
from symsoc.estimates.simulation import Simulation, simulate
from symsoc.model import reading
from symsoc.problem import Problem, instantiate, read_overrides
from symsoc.results import comparison, plots, solved_values, storage
from symsoc.results.sensitivity import sensitivities
from symsoc.runtime.paths import Resources
from symsoc.solvers.outcome import History, Outcome
from symsoc.solvers.riccati.exact import Exact
from symsoc.system.instance import Instance
from symsoc.system.time_grid import TimeGrid


@dataclass(frozen=True)
class Origin:
    """The solve that a Solution came from."""

    problem: Problem
    overrides: dict[Any, Any]
    method: str
    seed: int
    threads: int


class ByName(dict[Any, Any]):
    """Finds an entry by its symbol or relation, or by how that prints: a file keeps only the latter."""

    def __missing__(self, key: Any) -> Any:
        for own, value in self.items():
            if str(own) == str(key):
                return value
        raise KeyError(key)


class Solution:
    """A control, with its cost and the error of each. Costs, and all that needs paths, are computed on first use."""

    def __init__(self, outcome: Outcome, origin: Origin | None, instance: Instance | None = None) -> None:
        self._outcome, self._controller, self._source = outcome, outcome.controller, origin
        if instance is not None:
            self.__dict__["_instance"] = instance
        self.times: Array = outcome.times
        self.history: History = outcome.history
        self.converged: bool | None = outcome.converged
        self.control_error: float | None = outcome.control_error
        self.coefficients: dict[Any, float] = ByName(outcome.coefficients)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name not in ("_instance", "_sample")}

    @property
    def _origin(self) -> Origin:
        if self._source is None:
            raise ProblemError(
                "A loaded Solution holds the control but not the problem. Use symsoc.evaluate(problem, solution), "
                "solution.attach(problem), or symsoc.solve(problem, guess=solution)."
            )
        return self._source

    @cached_property
    def _instance(self) -> Instance:
        return instantiate(self._origin.problem, self._origin.overrides)

    def _driven(self, instance: Instance | None = None, hold: float | None = None) -> Driven:
        return Driven(instance or self._instance, self._controller, Resources(self._origin.threads), hold)

    @cached_property
    def _labels(self) -> storage.Labels:
        model = self._instance.model

        def name(symbol: Any) -> list[str]:
            return [str(model.shown(symbol)), variable_latex(model.shown(symbol))]

        start = self._instance.typical_start[: len(model.states)].tolist()
        names = list(map(name, model.states)), list(map(name, model.controls))
        return storage.Labels(self._origin.method, name(model.time), *names, start, model.is_random)

    # ---- The control ----

    def control(self, t: Any, x: Any = None) -> Array:
        """Shape (m,); or (n, m) when `t` has shape (n,), or `x` has shape (n, d), or (n,) with one state.

        Times beyond either end of the horizon count as that end.
        """
        return _call(self._controller, t, x)

    def adjoint(self, t: Any, x: Any) -> tuple[Array, Array]:
        """From Grid: Y, of shape (d,), and Z, of shape (d, k); with a leading axis for many points."""
        if self._outcome.adjoint is None:
            raise ProblemError(
                "Only Grid keeps Y and Z on a mesh. For pathwise adjoints, use simulate(paths).adjoints."
            )
        values, d = _call(self._outcome.adjoint, t, x), self._controller.states
        return values[..., :d], values[..., d:].reshape(*values.shape[:-1], d, values.shape[-1] // d - 1)

    # ---- Its cost and its errors ----

    @cached_property
    def _estimate(self) -> Estimate:
        outcome = self._outcome
        if outcome.cost:
            return Estimate(*outcome.cost)
        return estimate_cost(self._driven(), self._origin.seed, outcome.tolerance, tail=outcome.tail)

    @cached_property
    def violations(self) -> dict[Any, float]:
        """Constraint → the most by which it is broken in continuous time, in its own units; 0 if it holds."""
        model, found = self._instance.model, self._outcome.violations
        if found is None and model.constraints:
            driven = self._driven()
            grid, noise = first_grid(driven, len(self.times) // 2), first_noise(driven, self._origin.seed, None)
            slack = self._outcome.tolerance * np.nan_to_num(np.abs(self._instance.initial_excess), nan=np.inf)
            found = assess(driven, grid, noise, lambda _: np.inf, np.where(slack > 0, slack, np.inf)).violations
        measured = {
            c.relation: float(v) for c, v in zip(model.constraints, () if found is None else found, strict=True)
        }
        return ByName(dict.fromkeys((c.relation for c in model.control_set), 0.0) | measured)

    @property
    def cost(self) -> float:
        """The continuous-time cost of this control, on paths that were not used to find it."""
        return self._estimate.cost

    @property
    def cost_error(self) -> float:
        """A 95% bound on the error of `cost`, from sampling and the time step together."""
        return self._estimate.cost_error

    def error(self, exact: Any) -> float:
        """The relative L2 distance from expressions in time and states, a function of (t, x), or another Solution."""
        reference = self._reference(exact)
        if self._controller.law.feedback or (isinstance(reference, Controller) and reference.law.feedback):
            return comparison.along_paths(self._controller, reference, self._sample)
        return comparison.over_time(self._controller, reference, np.array(self._labels.start))

    def _reference(self, exact: Any) -> comparison.Reference:
        given = exact._controller if isinstance(exact, Solution) else exact
        return comparison.read_reference(lambda: self._instance, given, self._controller.controls)

    def check_riccati(self) -> float:
        """The relative L2 distance from the exact answer of a linear-quadratic problem."""
        instance = self._instance
        exact = instance.remember("riccati", lambda: Exact(instance))
        if self._controller.law.feedback:
            return self.error(exact.controller)
        if not exact.problem.noise_is_additive:
            raise ProblemError(
                "The noise depends on the states or controls, so the Riccati feedback says nothing of the best "
                "open-loop control. Solve with policy=Affine() or policy=Surface(), and check that."
            )
        return self.error(exact.along_mean_path())

    @cached_property
    def multipliers(self) -> dict[Any, Any]:
        """Constraint on means → its multiplier: a number at the horizon, or else a density over `times`."""
        found, duals = ByName(), self._outcome.duals
        if duals is not None and duals.multipliers.size:
            for constraint, column in zip(self._instance.model.constraints, duals.multipliers.T, strict=True):
                density = column[:-1] / self.times[-1]
                over_times = np.append(0.0, density) if constraint.site == "after" else np.append(density, density[-1])
                found[constraint.relation] = float(column[-1]) if constraint.site == "terminal" else over_times
        return found

    @cached_property
    def sensitivities(self) -> dict[Any, tuple[float, float]]:
        """Numeric parameter → (the derivative of the optimal cost with respect to it, its error)."""
        return ByName(sensitivities(self._driven(), self._outcome, self._origin.seed))

    # ---- Using it ----

    def simulate(
        self, paths: Any, *, steps: Any = None, parameters: Any = None, hold: Any = None, seed: Any = 0
    ) -> Simulation:
        """Paths under this control. By default they are reported at `times`, and take finer steps in between.

        `parameters` changes the plant, not the controller. With `hold`, the control is updated only at that interval.
        """
        origin, count = self._origin, reading.count(paths, "paths")
        changes = read_overrides(origin.problem, parameters)
        instance = instantiate(origin.problem, origin.overrides | changes) if changes else self._instance
        driven = self._driven(instance, read_hold(hold, instance.horizon))
        if (
            steps is None
            and hold is None
            and np.array_equal(instance.breaks, self._instance.breaks)
            and instance.horizon == self.times[-1]
        ):
            grid = TimeGrid(self.times, np.array([0, len(self.times) - 1]))
        else:
            wanted = len(self.times) - 1 if steps is None else reading.count(steps, "steps")
            grid = TimeGrid.over(
                instance.horizon,
                wanted,
                driven.breaks if hold or steps is None else instance.breaks,
                exactly=steps is not None,
            )
        return simulate(
            driven, count, grid, reading.count(seed, "seed", 0), self._outcome.duals, may_refine=steps is None
        )

    @cached_property
    def _sample(self) -> Simulation:
        size = len(self.times) * self._controller.states
        return self.simulate(min(max(2_000_000 // size, 64), 2000) if self._labels.noisy else 1)

    def attach(self, problem: Problem, parameters: Any = None) -> "Solution":
        """This control as a Solution of `problem`, so that a loaded one can be simulated. Its cost is measured anew.

        Values that were given to `solve` hold again, for the parameters of those names, unless `parameters` has others.
        """
        given = read_overrides(problem, parameters)
        if self._source is None:
            solved_for = solved_values.restored(self.__dict__.get("_saved_values") or {}, problem._model, given)
        else:
            solved_for = solved_values.carried_over(self._source.overrides, self._source.problem._model, problem._model)
        origin = Origin(problem, solved_for | given, self._labels.method, 0, Resources.of(None, None).threads)
        outcome = dataclasses.replace(self._outcome, cost=None, control_error=None, duals=None, violations=None)
        attached = Solution(outcome, origin)
        attached._driven()
        return attached

    def save(self, path: files.PathLike) -> Path:
        """Writes one .npz file, which `symsoc.load` reads. Sensitivities are kept if they have been computed."""
        outcome = dataclasses.replace(self._outcome, cost=self._estimate)
        values = self.__dict__.get("_saved_values")
        if self._source is not None:
            values = solved_values.to_saved(self._instance, self._source.overrides)
        violations = self.__dict__.get("violations") if self._source is None else self.violations
        slopes = self.__dict__.get("sensitivities")
        return storage.write(
            path, storage.Contents(outcome, self._labels, self.multipliers, slopes, values, violations)
        )

    def export_c(self, path: files.PathLike, name: str = "control") -> Path:
        """Writes one C99 file that needs only libm, with `void name(double t, const double *x, double *u)`."""
        states, controls = ([text for text, _ in names] for names in (self._labels.states, self._labels.controls))
        return files.write_text(path, c_source(self._controller, name, states, controls))

    # ---- Showing it ----

    def plot(self, ax: Any = None, exact: Any = None) -> Any:
        """A Matplotlib figure of the control, the states and the convergence; or, on `ax`, the control alone."""
        if ax is not None:
            return self.plot_control(ax, exact)
        more = [self.plot_states] * (self._paths_to_show() is not None) + [self.plot_convergence] * (
            len(self.history.cost) > 2
        )
        first, *others = plots.new_axes(1 + len(more))
        for draw, axes in zip(more, others, strict=True):
            draw(axes)
        return self.plot_control(first, exact)

    def _paths_to_show(self) -> Array | None:
        try:
            return None if self._source is None else self._sample.states
        except BuildError:  # the control itself can be drawn without a compiler
            return None

    def plot_control(self, ax: Any = None, exact: Any = None) -> Any:
        """Curves with their error band; or, for feedback, a heat map, or a surface if `ax` is three-dimensional."""
        ax, reference = ax or plots.new_axes()[0], None if exact is None else self._reference(exact)
        if self._controller.law.feedback:
            plots.feedback_map(ax, self._controller, self._labels, self._paths_to_show(), reference)
        else:
            plots.control_curves(ax, self._controller, self._labels, self.control_error, reference)
        return ax.figure

    def plot_states(self, ax: Any = None, states: Any = None) -> Any:
        """Fans of the given states, or of a few."""
        ax, names = ax or plots.new_axes()[0], [text for text, _ in self._labels.states]
        wanted = None if states is None else [str(state) for state in reading.flat(states, "states")]
        for name in set(wanted or ()) - set(names):
            raise ProblemError(f"`states` names {name}, which is not one of {reading.brief(names)}.")
        plots.state_fans(ax, self._sample, self._labels, [names.index(name) for name in wanted] if wanted else None)
        return ax.figure

    def plot_costs(self, ax: Any = None) -> Any:
        ax = ax or plots.new_axes()[0]
        plots.cost_histogram(ax, self._sample)
        return ax.figure

    def plot_convergence(self, ax: Any = None) -> Any:
        ax = ax or plots.new_axes()[0]
        plots.convergence(ax, self.history)
        return ax.figure

    def _summary(self, measure: bool = True) -> list[tuple[str, str]]:
        labels, feedback = self._labels, self._controller.law.feedback
        known = measure or self._outcome.cost or "_estimate" in self.__dict__
        error = "not estimated" + ", since it has not converged" * (self.converged is False)
        error = error if self.control_error is None else f"at most {self.control_error:.1e} (relative L2, 95%)"
        rows = [
            ("method", f"{labels.method}, {len(self.times) - 1:,} steps"),
            (
                "cost",
                f"{self._estimate}{' (95%)' * bool(np.isfinite(self.cost))}"
                if known
                else "not computed yet: print the Solution, or read .cost",
            ),
            ("control error", error),
            (
                "converged",
                {True: "yes", False: f"no. {self._outcome.shortfall}", None: "no stopping test"}[self.converged],
            ),
        ]
        rows += [(str(symbol), f"{value:.6g}") for symbol, value in list(self.coefficients.items())[:12]]
        if labels.noisy and not feedback:
            rows.append(
                ("note", "this control is open-loop; feedback, such as policy=Surface() or Neural(), may do better")
            )
        return rows

    def __str__(self) -> str:
        return _table(self._summary())

    def __repr__(self) -> str:
        """Only what is known: a debugger or a log should neither compile nor sample."""
        return _table(self._summary(measure=False))

    def _repr_latex_(self) -> str:
        rows = (
            f"{text_latex(name)} & " + r" \pm ".join(map(text_latex, text.split(" ± ")))
            for name, text in self._summary()
        )
        return "$$\\begin{array}{ll}\n" + " \\\\\n".join(rows) + "\n\\end{array}$$"


def _table(rows: list[tuple[str, str]]) -> str:
    return "\n".join(["Solution", *(f"  {name:<14} {text}" for name, text in rows)])


def load(path: files.PathLike) -> Solution:
    """Reads a file written by `Solution.save`. It needs no compiler, and runs nothing from the file."""
    contents = storage.read(path)
    solution = Solution(contents.outcome, None)
    solution.__dict__ |= {"_labels": contents.labels, "multipliers": ByName(contents.multipliers)}
    if contents.violations is not None:
        solution.__dict__["violations"] = ByName(contents.violations)
    solution.__dict__["_saved_values"] = contents.parameters
    if contents.sensitivities is not None:
        solution.__dict__["sensitivities"] = ByName(contents.sensitivities)
    return solution


def _call(controller: Controller, t: Any, x: Any) -> Array:
    d = controller.states
    try:
        times, states = np.asarray(t, float), None if x is None else np.asarray(x, float)
    except (TypeError, ValueError) as error:
        raise ProblemError(f"`t` and `x` must be numbers or arrays of numbers: {error}.") from error
    if states is None and controller.law.feedback:
        raise ProblemError(f"This is a feedback, so it needs the {d} states too: control(t, x).")
    many = times.ndim == 1
    if states is not None:
        many |= states.ndim == 2 or (d == 1 and states.size != 1)
        if not (states.shape[-1:] == (d,) and states.ndim <= 2) and not (d == 1 and states.ndim <= 1):
            raise ProblemError(f"`x` must have shape ({d},) or (n, {d}), not {states.shape}.")
        states = states.reshape(-1, d)
    if times.ndim > 1 or (states is not None and 1 not in (times.size, len(states)) and times.size != len(states)):
        raise ProblemError(
            f"`t` must be a number, or have shape (n,) with one time for each of n states, not {times.shape}."
        )
    if np.isnan(times.sum()) or (states is not None and controller.law.feedback and not np.isfinite(states.sum())):
        raise ProblemError("`t` or `x` holds NaN or an infinity. A control is defined only at finite states and times.")
    values = controller(times.reshape(-1), states)
    return values if many else values[0]
