"""What symsoc runs on: the compiler, the build's process, BLAS and a container's limits."""

import os
import subprocess
import sys

import pytest
import threadpoolctl

import symsoc
from symsoc import limits
from symsoc.compiling import toolchain
from symsoc.runtime.launch import single_threaded_blas
from symsoc.runtime.paths import Resources
from tests.support import problem, run_python

EXPONENTIAL = """
import sys, sympy as sp, symsoc
from tests.support import problem, u, x
cost = symsoc.evaluate(problem(diffusion=None, running_cost=u**2 + sp.exp(x) + sp.erf(x)), 0).cost
print(cost - float(sp.erf(1)), sys.float_info.min / 2 > 0)
"""


def assert_right_values():
    cost, has_small_numbers = run_python(EXPONENTIAL).split()
    assert float(cost) == pytest.approx(2.718281828459045, rel=1e-13) and has_small_numbers == "True"


def use_compiler(folder, monkeypatch, script, name="compiler"):
    path = folder / name
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    monkeypatch.setenv("CC", str(path))


@pytest.mark.parametrize("flags", ["-ffast-math", "-Ofast", "-funsafe-math-optimizations -ffinite-math-only"])
def test_fast_math_in_the_environment(flags, monkeypatch):
    monkeypatch.setenv("CFLAGS", flags)
    assert_right_values()


@pytest.mark.parametrize(("name", "macro", "is_clang"), [("zig", "-D", True), ("not-clang", "-U", False)])
def test_the_compiler_says_whether_it_is_clang(name, macro, is_clang, tmp_path, monkeypatch):
    use_compiler(tmp_path, monkeypatch, f'exec cc {macro}__clang__ "$@"', name)
    assert ("-fno-tree-sink" not in toolchain.current().flags) == is_clang


@pytest.mark.skipif("erf" not in toolchain._vector_symbols(), reason="this system's libmvec has no erf")
@pytest.mark.parametrize("functions", [[], ["log"]], ids=["none", "older"])
def test_a_compiler_with_a_libmvec_of_its_own(functions, tmp_path, monkeypatch):
    monkeypatch.delenv("SYMSOC_PORTABLE", raising=False)
    source = "".join(f"void {toolchain._vector_symbols()[name]}(void) {{}}" for name in functions)
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", tmp_path / "libmvec.so"], input=source, text=True, check=True)
    (tmp_path / "libm.so").write_text("INPUT(libm.so.6)")  # the system's names its own libmvec
    use_compiler(tmp_path, monkeypatch, f'exec cc -L{tmp_path} "$@"')
    assert toolchain.current()._vectorised == functions
    assert_right_values()


def test_a_cached_kernel_runs_no_compiler(tmp_path, monkeypatch):
    log = tmp_path / "log"
    use_compiler(tmp_path, monkeypatch, f'echo run >> {log}; exec cc "$@"')
    assert_right_values()
    log.unlink()
    assert_right_values()
    assert not log.exists()


def test_the_build_sees_this_process_s_path_and_blames_what_failed(tmp_path, monkeypatch):
    (tmp_path / "setuptools.py").write_text("raise ImportError('the one on sys.path')")
    monkeypatch.setenv("SYMSOC_CACHE_DIR", str(tmp_path / "kernels"))
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    with pytest.raises(symsoc.BuildError, match=r"(?s)the one on sys\.path.*compiler was not reached"):
        symsoc.solve(problem())


def test_overlapping_solves_give_blas_its_threads_back():
    def threads():
        return {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}

    with single_threaded_blas():  # loads SciPy's
        pass
    with threadpoolctl.threadpool_limits(2, "blas"):
        (first := single_threaded_blas()).__enter__()
        with single_threaded_blas():
            first.__exit__(None, None, None)
            assert threads() == {1}
        assert threads() == {2}


CONTAINERS = {
    "unified": ("0::/pod/job", {"pod/memory.max": 10**9, "pod/job/memory.max": "max", "pod/job/cpu.max": "150 100"}),
    "older, seen as the root": (
        "4:memory:/docker/1\n2:cpu,cpuacct:/docker/1\n0::/",
        {"memory/memory.limit_in_bytes": 10**9, "cpu/cpu.cfs_quota_us": 150, "cpu/cpu.cfs_period_us": 100},
    ),
}


@pytest.mark.parametrize("kind", CONTAINERS)
def test_a_containers_limits(kind, tmp_path, monkeypatch):
    membership, files = CONTAINERS[kind]
    for name, content in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(limits, "_GROUPS", tmp_path)
    monkeypatch.setattr(limits, "_container_limit", limits._container_limit.__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(32)))
    assert Resources.of(None, None).threads == 2
    with pytest.raises(symsoc.ProblemError, match=r"need 0\.8 GB, and the limit is 0\.5 GB"):
        limits.require_memory(1e8, "It", "")
