"""The C compiler and its flags, and all else that a compiled kernel depends on."""

import ctypes
import functools
import os
import platform
import shlex
import shutil
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import Cython

_ONE_ARGUMENT = ["log", "tan", "asin", "acos", "asinh", "acosh", "atanh", "erf", "erfc"]


@dataclass(frozen=True)
class Toolchain:
    flags: tuple[str, ...]
    libraries: tuple[str, ...]
    identity: str  # differs whenever the same source could compile to something else


def current() -> Toolchain:
    """`CC` and `CFLAGS` work as for any extension. SYMSOC_PORTABLE=1 gives up this CPU's instructions and libmvec."""
    names = ("CC", "CFLAGS", "CPPFLAGS", "LDFLAGS", "LDSHARED", "SYMSOC_PORTABLE", "PATH")
    return _toolchain(tuple((name, os.environ.get(name, "")) for name in names))


@functools.cache
def _toolchain(environment: tuple[tuple[str, str], ...]) -> Toolchain:
    settings = dict(environment)
    command = shlex.split(settings["CC"] or sysconfig.get_config_var("CC") or "cl")
    found = [Path(path).resolve() for word in command if (path := shutil.which(word))]
    clang = sys.platform == "darwin" or any("clang" in path.name for path in found)
    native = sys.platform == "linux" and settings["SYMSOC_PORTABLE"] in ("", "0")
    vector_functions = _vector_functions() if native else []
    del settings["PATH"]
    flags = ["/O2", "/fp:precise"] if sys.platform == "win32" else _unix_flags(clang, native, vector_functions)
    identity = [
        flags,
        settings,
        [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in found],
        Cython.__version__,
        sysconfig.get_config_var("EXT_SUFFIX"),
        _cpu_features() if native else platform.machine(),
    ]
    libraries = [] if sys.platform == "win32" else ["mvec", "m"] if vector_functions else ["m"]
    return Toolchain(tuple(flags), tuple(libraries), repr(identity))


def _unix_flags(clang: bool, native: bool, vector_functions: list[str]) -> list[str]:
    # No fast-math: these two only let the compiler vectorise sqrt and choices.
    flags = ["-O3", "-g0", "-w", "-Wfatal-errors", "-fno-math-errno", "-fno-trapping-math", "-fno-strict-aliasing"]
    on_x86 = platform.machine() == "x86_64"
    if native:
        flags += ["-march=native", "-mprefer-vector-width=512"] if on_x86 else ["-mcpu=native"]
    if clang:
        return [*flags, "-ffp-contract=fast", *["-fveclib=libmvec"] * bool(vector_functions and on_x86)]
    # GCC would unroll a loop over 16 lanes before vectorising it, and turn short copies into library calls.
    flags += ["--param=max-completely-peel-times=8", "-fno-tree-loop-distribute-patterns", "-funroll-loops"]
    # Nor can it vectorise a loop once it has threaded its choices, or sunk a library call into one of their branches.
    flags += ["-fno-thread-jumps", "-fno-tree-sink"]
    return [*flags, *(f"-DVECTOR_{name}" for name in vector_functions)]


def _vector_functions() -> list[str]:
    """The functions that this system's libmvec has vector forms of."""
    try:
        library = ctypes.CDLL("libmvec.so.1")
    except OSError:
        return []
    prefix = "_ZGVbN2" if platform.machine() == "x86_64" else "_ZGVnN2"
    arguments = dict.fromkeys(_ONE_ARGUMENT, "v") | {"pow": "vv", "atan2": "vv"}
    return [name for name, kind in arguments.items() if hasattr(library, f"{prefix}{kind}_{name}")]


def _cpu_features() -> list[str]:
    first_core = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    return [line for line in first_core.splitlines() if line.startswith(("flags", "Features", "model", "CPU part"))]


def install_hint() -> str:
    if sys.platform == "darwin":
        return "xcode-select --install"
    if sys.platform == "win32":
        return "winget install Microsoft.VisualStudio.2022.BuildTools, with its C++ workload"
    return "apt install gcc python3-dev (Debian, Ubuntu), or dnf install gcc python3-devel (Fedora, Red Hat)"
