"""Compiles NAME.pyx in the current folder. It runs in its own process, since neither tool is thread-safe.

Usage: build_script.py NAME OPTIONS, where OPTIONS is JSON for setuptools' Extension.
"""

import gc
import json
import subprocess
import sys

COMPILER_FAILED = 3  # an exit code that Python itself does not use

# Collecting garbage, and tidying up at exit, take a fifth of a short run.
_CYTHON = """import gc, os, sys
gc.disable()
from Cython.Compiler.Main import compile
os._exit(min(compile(sys.argv[1]).num_errors, 1))"""


def main(name: str, options: str) -> int:
    cython = subprocess.Popen([sys.executable, "-c", _CYTHON, f"{name}.pyx"])
    from setuptools import Distribution, Extension  # a slow import, which can run beside Cython

    build = Distribution({"ext_modules": [Extension(name, [f"{name}.c"], **json.loads(options))]})
    command = build.get_command_obj("build_ext")
    command.build_lib = command.build_temp = "."
    command.ensure_finalized()
    if cython.wait():
        return 1
    try:
        command.run()
    except Exception as error:  # the compiler has already written its own words
        print(error)
        return COMPILER_FAILED
    return 0


if __name__ == "__main__":
    gc.disable()
    sys.exit(main(*sys.argv[1:]))
