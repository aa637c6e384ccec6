"""Cython text in, callable functions out: compiled at most once, then served from the cache."""

import ctypes
import hashlib
import importlib.util
import json
import re
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path

from symsoc.compiling import cache, toolchain
from symsoc.errors import BuildError

MODULE = "symsoc_kernel"

# Each takes the address of a Job and a thread's number. ctypes releases the GIL around the call.
Entry = Callable[[int, int], int]
Library = dict[str, Entry]

_loaded: dict[tuple[str, str, Path], Library] = {}


def load(text: str) -> Library:
    tools = toolchain.current()
    known = (text, tools.identity, cache.folder())
    if known not in _loaded:
        key = hashlib.sha256(f"{tools.identity}\n{text}".encode()).hexdigest()[:32]
        try:
            _loaded[known] = _open(cache.find(key) or _build(key, text, tools), text)
        except (OSError, ImportError) as error:
            raise BuildError(
                f"The kernel cache {cache.folder()} cannot be used: {error}. Set SYMSOC_CACHE_DIR to a folder that "
                "has free space, and where you may write and execute files."
            ) from error
    return _loaded[known]


def _entry_points(text: str) -> list[str]:
    return re.findall(r"^cdef public long long (\w+)\(", text, re.MULTILINE)


def _build(key: str, text: str, tools: toolchain.Toolchain) -> Path:
    with cache.building(key) as private:
        if built_meanwhile := cache.find(key):
            return built_meanwhile
        (private / f"{MODULE}.pyx").write_text(text, "utf-8")
        options = {
            "extra_compile_args": tools.flags,
            "libraries": tools.libraries,
            "export_symbols": _entry_points(text),
        }
        command = [sys.executable, str(Path(__file__).with_name("build_script.py")), MODULE, json.dumps(options)]
        run = subprocess.run(command, cwd=private, capture_output=True, text=True, errors="replace", check=False)
        if run.returncode:
            raise BuildError(
                f"Compiling a kernel in {cache.folder()} failed:\n\n{(run.stderr + run.stdout).strip()[-3000:]}\n\n"
                f"symsoc needs a C compiler and Python's headers. To install them: {toolchain.install_hint()}."
            )
        return cache.publish(key, private / f"{MODULE}{sysconfig.get_config_var('EXT_SUFFIX')}")


def _open(path: Path, text: str) -> Library:
    if " cimport " in text:  # importing the module is what binds SciPy's BLAS
        spec = importlib.util.spec_from_file_location(MODULE, path)
        assert spec and spec.loader
        spec.loader.exec_module(importlib.util.module_from_spec(spec))
    binary = ctypes.CDLL(str(path))
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)
    return {name: signature((name, binary)) for name in _entry_points(text)}
