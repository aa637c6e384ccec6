"""Cython text in, callable functions out: compiled at most once, then served from the cache."""

import ctypes
import hashlib
import importlib.util
import json
import os
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from symsoc.compiling import build_script, cache, toolchain
from symsoc.errors import BuildError

MODULE = "symsoc_kernel"

# Each takes the address of a Job and a thread's number. ctypes releases the GIL around the call.
Entry = Callable[[int, int], int]
Library = dict[str, Entry]


class Program(NamedTuple):
    text: str
    entries: tuple[str, ...]  # its public functions
    uses_blas: bool = False


_loaded: dict[tuple[Program, str, Path], Library] = {}


def load(program: Program) -> Library:
    tools = toolchain.current()
    known = (program, tools.identity, cache.folder())
    if known not in _loaded:
        key = hashlib.sha256(f"{tools.identity}\n{program.text}".encode()).hexdigest()[:32]
        try:
            _loaded[known] = _open(cache.find(key) or _build(key, program, tools), program)
        except (OSError, ImportError) as error:
            raise BuildError(
                f"The kernel cache {cache.folder()} cannot be used: {error}. Set SYMSOC_CACHE_DIR to a folder that "
                "has free space, and where you may write and execute files."
            ) from error
    return _loaded[known]


def _build(key: str, program: Program, tools: toolchain.Toolchain) -> Path:
    with cache.building(key) as private:
        if built_meanwhile := cache.find(key):
            return built_meanwhile
        (private / f"{MODULE}.pyx").write_text(program.text, "utf-8")
        options = {"extra_compile_args": tools.flags, "extra_link_args": tools.link_flags}
        options |= {"libraries": tools.libraries, "export_symbols": program.entries}
        command = [sys.executable, build_script.__file__, MODULE, json.dumps(options)]
        # Cython and setuptools may be on a path that only this process knows.
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        run = subprocess.run(
            command, cwd=private, env=environment, capture_output=True, text=True, errors="replace", check=False
        )
        if run.returncode:
            fix = (
                f"symsoc needs a C compiler and Python's headers. To install them: {toolchain.install_hint()}."
                if run.returncode == build_script.COMPILER_FAILED
                else f"The C compiler was not reached. Check that {sys.executable} can run Cython and setuptools."
            )
            words = (run.stderr + run.stdout).strip()[-3000:]
            raise BuildError(f"Compiling a kernel in {cache.folder()} failed:\n\n{words}\n\n{fix}")
        return cache.publish(key, private / f"{MODULE}{sysconfig.get_config_var('EXT_SUFFIX')}")


def _open(path: Path, program: Program) -> Library:
    if program.uses_blas:  # importing the module is what binds SciPy's BLAS
        spec = importlib.util.spec_from_file_location(MODULE, path)
        assert spec and spec.loader
        spec.loader.exec_module(importlib.util.module_from_spec(spec))
    binary = ctypes.CDLL(str(path))
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)
    return {name: signature((name, binary)) for name in program.entries}
