"""The C compiler and its flags, and all else that a compiled kernel depends on."""

import ctypes
import functools
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import Cython

_ONE_ARGUMENT = ["log", "tan", "asin", "acos", "asinh", "acosh", "atanh", "erf", "erfc"]
# These follow the user's flags, and so undo any fast-math in them. It would break the kernels' rounding tricks; and,
# given to the linker, it adds start-up code that flushes small numbers to zero in the whole process.
_STRICT = ("-O3", "-fno-fast-math", "-fno-unsafe-math-optimizations")
_MSVC = ("/O2", "/fp:precise")


@dataclass(frozen=True)
class Toolchain:
    """Only a build asks for the flags and libraries, since finding them runs the compiler."""

    command: tuple[str, ...]  # the compiler, with the user's flags
    native: bool
    identity: str  # differs whenever the same source could compile to something else

    @property
    def flags(self) -> tuple[str, ...]:
        return _MSVC if sys.platform == "win32" else tuple(_unix_flags(self._is_clang, self.native, self._vectorised))

    @property
    def link_flags(self) -> tuple[str, ...]:
        return () if sys.platform == "win32" else _STRICT

    @property
    def libraries(self) -> tuple[str, ...]:
        return () if sys.platform == "win32" else ("mvec", "m") if self._vectorised else ("m",)

    @functools.cached_property
    def _is_clang(self) -> bool:
        return "#define __clang__ " in self._try("", "-dM", "-E").stdout

    @functools.cached_property
    def _vectorised(self) -> list[str]:
        """The system's libmvec is the one loaded. The one linked is in the compiler's sysroot, and may be older."""
        symbols = _vector_symbols() if self.native else {}
        while symbols:
            source = "".join(f"void {s}(void); void (*use_{name})(void) = {s};\n" for name, s in symbols.items())
            run = self._try(source, "-shared", "-fPIC", "-fno-sanitize=all", "-Wl,-z,defs", "-lmvec", "-lm")
            if not run.returncode:
                break
            missing = set(re.findall(r"_ZGV\w+", run.stderr)) & set(symbols.values())
            symbols = {name: symbol for name, symbol in symbols.items() if missing and symbol not in missing}
        return list(symbols)

    def _try(self, source: str, *flags: str) -> subprocess.CompletedProcess[str]:
        command = [*self.command, "probe.c", *flags]
        if not shutil.which(command[0]):  # the build will say so
            return subprocess.CompletedProcess(command, 1, "", "")
        with TemporaryDirectory() as private:
            Path(private, "probe.c").write_text(source)
            return subprocess.run(command, cwd=private, capture_output=True, text=True, errors="replace", check=False)


def current() -> Toolchain:
    """`CC` and `CFLAGS` work as for any extension. SYMSOC_PORTABLE=1 gives up this CPU's instructions and libmvec."""
    names = ("CC", "CFLAGS", "CPPFLAGS", "LDFLAGS", "LDSHARED", "SYMSOC_PORTABLE", "PATH")
    return _toolchain(tuple((name, os.environ.get(name, "")) for name in names))


@functools.cache
def _toolchain(environment: tuple[tuple[str, str], ...]) -> Toolchain:
    settings = dict(environment)
    command = shlex.split(settings["CC"] or sysconfig.get_config_var("CC") or "cl")
    found = [Path(path).resolve() for word in command if (path := shutil.which(word))]
    native = sys.platform == "linux" and settings["SYMSOC_PORTABLE"] in ("", "0")
    del settings["PATH"]
    vector_functions = list(_vector_symbols()) if native else []
    identity = [
        [_MSVC, *(_unix_flags(clang, native, vector_functions) for clang in (False, True))],
        settings,
        [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in found],
        Cython.__version__,
        sysconfig.get_config_var("EXT_SUFFIX"),
        _cpu_features() if native else platform.machine(),
    ]
    own_flags = [flag for name in ("CPPFLAGS", "CFLAGS", "LDFLAGS") for flag in shlex.split(settings[name])]
    return Toolchain((*command, *own_flags), native, repr(identity))


def _unix_flags(clang: bool, native: bool, vector_functions: list[str]) -> list[str]:
    # No fast-math: these two only let the compiler vectorise sqrt and choices.
    flags = [*_STRICT, "-g0", "-w", "-Wfatal-errors", "-fno-math-errno", "-fno-trapping-math", "-fno-strict-aliasing"]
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


def _vector_symbols() -> dict[str, str]:
    """The functions that this system's libmvec has vector forms of, each with the symbol of one."""
    try:
        library = ctypes.CDLL("libmvec.so.1")
    except OSError:
        return {}
    prefix = "_ZGVbN2" if platform.machine() == "x86_64" else "_ZGVnN2"
    arguments = dict.fromkeys(_ONE_ARGUMENT, "v") | {"pow": "vv", "atan2": "vv"}
    symbols = {name: f"{prefix}{kind}_{name}" for name, kind in arguments.items()}
    return {name: symbol for name, symbol in symbols.items() if hasattr(library, symbol)}


def _cpu_features() -> list[str]:
    first_core = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    return [line for line in first_core.splitlines() if line.startswith(("flags", "Features", "model", "CPU part"))]


def install_hint() -> str:
    if sys.platform == "darwin":
        return "xcode-select --install"
    if sys.platform == "win32":
        return "winget install Microsoft.VisualStudio.2022.BuildTools, with its C++ workload"
    return "apt install gcc python3-dev (Debian, Ubuntu), or dnf install gcc python3-devel (Fedora, Red Hat)"
