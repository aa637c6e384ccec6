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
from symsoc.graph.records import from_record, to_record
from symsoc.solvers.outcome import History, Outcome

FORMAT = "symsoc solution"
VERSION = 1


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
    return Contents(outcome, Labels(**header["labels"]), multipliers, sensitivities)


def _read_controller(record: dict[str, Any], name: str, arrays: dict[str, Array]) -> Controller:
    knots, rows, data, set_data = (
        np.ascontiguousarray(arrays[f"{name}.{part}"], float) for part in ("knots", "rows", "law", "set")
    )
    if len(knots) < 2 or len(knots) - len(rows) not in (0, 1):
        raise ValueError("its knots and rows do not match")
    law = Law(from_record(record["raw"]), rows.shape[1], data, bool(record["holds_controls"]))
    return Controller(law, knots, rows, int(record["states"]), from_record(record["projection"]), set_data)
