"""A Solution as one .npz file. docs/files.md describes the format."""

import json
import zipfile
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from symsoc import files
from symsoc.arrays import Array
from symsoc.control.controller import Controller
from symsoc.control.law import Law
from symsoc.errors import ProblemError
from symsoc.graph import nodes as g
from symsoc.graph.evaluation import Evaluator
from symsoc.graph.records import from_record, to_record
from symsoc.graph.routines import array_read
from symsoc.results import solved_values
from symsoc.solvers.outcome import History, Outcome

FORMAT = "symsoc solution"
VERSION = 1
_FAR = 1e100  # a state beyond any mesh


@dataclass(frozen=True)
class Labels:
    """What a Solution shows of its problem. Each name is a pair: plain text, and LaTeX."""

    method: str
    time: list[str]
    states: list[list[str]]
    controls: list[list[str]]
    start: list[float]  # the initial states
    noisy: bool


@dataclass(frozen=True)
class Contents:
    outcome: Outcome  # with its cost
    labels: Labels
    multipliers: dict[Any, Any]
    sensitivities: dict[Any, tuple[float, float]] | None
    parameters: solved_values.Saved | None = None  # those given to `solve`
    violations: dict[Any, float] | None = None  # by constraint


def write(path: files.PathLike, contents: Contents) -> Path:
    outcome = contents.outcome
    arrays: dict[str, Any] = {"times": outcome.times} | {f"history.{k}": v for k, v in asdict(outcome.history).items()}
    arrays |= {f"multiplier.{i}": value for i, value in enumerate(contents.multipliers.values())}
    header = {
        "format": FORMAT,
        "version": VERSION,
        "labels": asdict(contents.labels),
        "control": _write_controller(outcome.controller, "control", arrays),
        "adjoint": outcome.adjoint and _write_controller(outcome.adjoint, "adjoint", arrays),
        "cost": outcome.cost,
        "control_error": outcome.control_error,
        "converged": outcome.converged,
        "shortfall": outcome.shortfall,
        "coefficients": {str(symbol): value for symbol, value in outcome.coefficients.items()},
        "constraints": [str(relation) for relation in contents.multipliers],
        "sensitivities": contents.sensitivities and {str(p): pair for p, pair in contents.sensitivities.items()},
    }
    if contents.parameters:
        header["parameters"] = solved_values.to_record(contents.parameters, arrays)
    if contents.violations is not None:
        header["violations"] = {str(relation): float(value) for relation, value in contents.violations.items()}
    header["shapes"] = {name: np.shape(array) for name, array in arrays.items()}
    with files.replacing(path) as file:
        np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
    return Path(path)


def _write_controller(controller: Controller, name: str, arrays: dict[str, Array]) -> dict[str, Any]:
    law = controller.law
    parts = {"knots": controller.knots, "rows": controller.rows, "law": law.data, "set": controller.set_data}
    arrays |= {f"{name}.{part}": array for part, array in parts.items()}
    return {
        "states": controller.states,
        "holds_controls": law.holds_controls,
        "raw": to_record(law.raw),
        "projection": to_record(controller.projection),
    }


def read(path: files.PathLike) -> Contents:
    with Path(path).expanduser().open("rb") as file:
        try:
            with np.load(file, allow_pickle=False) as archive:
                header = json.loads(archive["header"].tobytes())
                if header["format"] != FORMAT:
                    raise KeyError("format")
                if header["version"] <= VERSION:
                    return _read_version_1(header, dict(archive))
        except (
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            OSError,
            EOFError,
            RuntimeError,
            zipfile.BadZipFile,
            zlib.error,
        ) as error:
            raise ProblemError(
                f"{path} is damaged, or is not a file written by Solution.save ({type(error).__name__}: "
                f"{str(error).partition('.')[0]}). Restore it from a copy, or solve and save again."
            ) from error
    raise ProblemError(
        f"{path} has format version {header['version']}, and this symsoc reads up to {VERSION}. Upgrade symsoc."
    )


def _read_version_1(header: dict[str, Any], arrays: dict[str, Array]) -> Contents:
    for name, shape in header.get("shapes", {}).items():
        _require(arrays[name].shape == tuple(shape), f"the shape of {name.replace('.', ' ')}")
    cost, error = header["cost"]
    outcome = Outcome(
        controller=_read_controller(header["control"], "control", arrays),
        times=arrays["times"],
        history=History(*(arrays[f"history.{name}"] for name in ("iteration", "cost", "change"))),
        converged=header["converged"],
        control_error=header["control_error"],
        coefficients=header["coefficients"],
        adjoint=header["adjoint"] and _read_controller(header["adjoint"], "adjoint", arrays),
        cost=(float(cost), float(error)),
        shortfall=header["shortfall"],
    )
    multipliers = {name: arrays[f"multiplier.{i}"][()] for i, name in enumerate(header["constraints"])}
    sensitivities = header["sensitivities"] and {
        name: (pair[0], pair[1]) for name, pair in header["sensitivities"].items()
    }
    parameters = solved_values.from_record(header.get("parameters", {}), arrays)
    violations = header.get("violations") and {name: float(value) for name, value in header["violations"].items()}
    contents = Contents(outcome, Labels(**header["labels"]), multipliers, sensitivities, parameters, violations)
    _require_one_solution(contents)
    return contents


def _require(fits: Any, what: str) -> None:
    if not fits:
        raise ValueError(f"{what} does not fit the header")


def _require_one_solution(contents: Contents) -> None:
    """Not every file lists its `shapes`, so the parts are also checked against one another."""
    outcome, labels = contents.outcome, contents.labels
    controller, times = outcome.controller, outcome.times
    _require(len(labels.states) == len(labels.start) == controller.states, "the number of states")
    _require(len(labels.controls) == controller.controls, "the number of controls")
    _require(times.ndim == 1 and np.all(np.diff(times) >= 0), "the array of times")
    _require(np.isclose(times[-1], controller.horizon, atol=0), "the horizon")
    _require(len({column.shape for column in vars(outcome.history).values()}) == 1, "the history")
    _require(all(np.shape(value) in ((), times.shape) for value in contents.multipliers.values()), "a multiplier")


def _read_controller(record: dict[str, Any], name: str, arrays: dict[str, Array]) -> Controller:
    knots, rows, data, set_data = (
        np.ascontiguousarray(arrays[f"{name}.{part}"], float) for part in ("knots", "rows", "law", "set")
    )
    _require((knots.ndim, rows.ndim, data.ndim, set_data.ndim) == (1, 2, 1, 1), f"an array of the {name}")
    _require(len(knots) >= 2 and len(knots) - len(rows) in (0, 1), "the number of rows")
    _require(knots[0] == 0 < knots[-1] < np.inf and np.all(np.diff(knots) >= 0), "the order of the knots")
    law = Law(from_record(record["raw"]), rows.shape[1], data, bool(record["holds_controls"]))
    controller = Controller(law, knots, rows, int(record["states"]), from_record(record["projection"]), set_data)
    _require(len(controller.projection) == controller.controls, "the projection")
    _require(not law.plain or law.width == controller.controls, "the width of the rows")
    _require(g.inputs_of(law.raw, "x") <= set(range(controller.states)), "the number of states")
    _require_reads_inside(controller)
    return controller


def _require_reads_inside(controller: Controller) -> None:
    """An index grows with time and with each state, so the last time and the farthest states read the furthest."""
    arrays = controller.arrays | {"weights": controller.rows[0]}
    ends = []
    for node in g.walk([*controller.law.raw, *controller.projection]):
        if array := array_read(node):
            if node.op == "call":
                size = node.data.layers[-1].stop
            else:
                size = node.data[1] + 1 if node.op == "gather" else node.args[1]
            ends.append((array, node.args[0] + size))
    inputs: dict[str, Any] = {"t": [controller.horizon], "x": [_FAR] * controller.states, "row": [0.0]}
    for (array, _), end in zip(ends, Evaluator([end for _, end in ends])(**inputs, **arrays), strict=True):
        _require(not end > len(arrays[array]), f"the size of the array {array!r}")
