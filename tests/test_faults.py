"""Divergence, missing compilers, damaged caches, forks and interruptions."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sympy as sp

import symsoc
from symsoc import SGD, Grid, Mean, cache
from tests.support import ROOT, problem, run_python, u, x

SOLVE = """
import symsoc
from tests.support import problem
print(symsoc.solve(problem(), symsoc.SGD(100, 0.1)).control(0)[0])
"""


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    folder = tmp_path / "a caché with spaces"
    monkeypatch.setenv("SYMSOC_CACHE_DIR", str(folder))
    return folder


def start(code):
    return subprocess.Popen(
        [sys.executable, "-c", code], cwd=ROOT, stdout=subprocess.PIPE, text=True, start_new_session=True
    )


@pytest.mark.parametrize(
    "solver", [SGD(10_000, 50), SGD(20, 50), SGD(1000, 50, 64), Grid(rate=50, iterations=1000)], ids=repr
)
def test_divergence(solver):
    with pytest.raises(
        symsoc.SolveError, match=r"diverged at iteration \d+: .*(state x|control u).* t = .*Lower the `rate`"
    ):
        symsoc.solve(problem(), solver)


@pytest.mark.parametrize("cost", [x, x**2 - u**2, -sp.log(u), -sp.exp(u)], ids=str)
def test_a_cost_unbounded_below(cost):
    with pytest.raises(symsoc.SolveError, match=r"unbounded below.*control u"):
        symsoc.solve(problem(running_cost=cost))


@pytest.mark.parametrize(
    "changes",
    [
        {"bounds": {u: (-1, 1)}, "terminal_constraints": [Mean(x) >= 3]},
        {"terminal_constraints": [Mean(x) >= 1, Mean(x) <= 0]},
        {"terminal_constraints": [Mean(x**2) <= 0.1]},
        {"constraints": [Mean(x) <= 0.5]},
    ],
    ids=["out of reach", "contradictory", "below the noise", "broken from the start"],
)
def test_constraints_that_cannot_be_met(changes):
    with pytest.raises(symsoc.SolveError, match=r"cannot be met: Mean\(x"):
        symsoc.solve(problem(**changes))


def test_a_state_that_explodes():
    with pytest.raises(symsoc.SolveError, match=r"state x overflows.* t = 0\.5"):
        symsoc.solve(problem(initial=[2], drift=[x**2 + u], diffusion=None, bounds={u: (0, 1e-9)}))


def test_no_compiler(no_compiler):
    with pytest.raises(symsoc.BuildError, match=r"(?s)no-such-compiler.*install"):
        symsoc.solve(problem())


def test_a_failed_build_shows_the_compilers_words(empty_cache, monkeypatch):
    monkeypatch.setenv("CFLAGS", "--no-such-flag")
    with pytest.raises(symsoc.BuildError, match=r"error.*--no-such-flag"):
        symsoc.solve(problem())
    assert not cache.entries()


def test_a_cache_that_cannot_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SYMSOC_CACHE_DIR", str(tmp_path / "file" / "cache"))
    with pytest.raises(symsoc.BuildError, match="SYMSOC_CACHE_DIR"):
        symsoc.solve(problem())


def test_a_full_disk(empty_cache):
    limited = "import resource, signal; signal.signal(signal.SIGXFSZ, signal.SIG_IGN)"
    limited += "; resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))"
    with pytest.raises(AssertionError, match=r"BuildError.*File too large"):
        run_python(limited + SOLVE)
    assert float(run_python(SOLVE)) < 0


def test_eight_processes_on_one_empty_cache_then_a_truncated_binary(empty_cache):
    answers = {process.communicate()[0] for process in [start(SOLVE) for _ in range(8)]}
    (binary,) = cache.entries()
    binary.write_bytes(binary.read_bytes()[:3000])
    assert answers == {run_python(SOLVE)}
    assert (
        "1 kernels" in subprocess.run([sys.executable, "-m", "symsoc", "list"], capture_output=True, text=True).stdout
    )
    (empty_cache / "notes.txt").touch()
    assert cache.clear() == 1 and (empty_cache / "notes.txt").exists()


def test_eight_threads_on_one_empty_cache(empty_cache):
    stated = problem()
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: symsoc.solve(stated, SGD(100, 0.1)).control(0)[0], range(8)))) == 1


def test_a_build_killed_halfway(empty_cache):
    process = start(SOLVE)
    while not list(empty_cache.glob("*/*.c")) and process.poll() is None:
        time.sleep(0.005)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert not cache.entries()
    assert float(run_python(SOLVE)) < 0


def test_the_cache_stays_bounded(empty_cache, monkeypatch):
    empty_cache.mkdir()
    for age in range(3):
        old = empty_cache / f"kernel-{age:032x}-{0:016x}.so"
        old.write_bytes(bytes(400_000))
        os.utime(old, (1000 - age, 1000 - age))
    monkeypatch.setattr(cache, "MOST_BYTES", 1_000_000)
    symsoc.solve(problem(), SGD(1, 0.1))
    assert [path.name[7:39] for path in cache.entries()][:2] == [f"{age:032x}" for age in range(2)]
    assert len(cache.entries()) == 3


def test_a_pool_forked_after_a_solve():
    code = """
import multiprocessing, symsoc
from tests.support import problem
def solve(seed):
    return symsoc.solve(problem(), symsoc.SGD(200, 0.1, 4096), seed=seed, threads=2).control(0)[0]
first = solve(0)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(solve, [0, 1])[0] == first)
"""
    assert run_python(code, timeout=120).strip() == "True"


@pytest.mark.parametrize(
    "solver",
    ["SGD(1e12, 1e-3)", "SGD(1e6, 0.1, 1e7)", "Adaptive(1e-12, time_limit=600)", "Grid(50, 1000, 1000, 1e8, 0.1)"],
)
def test_ctrl_c_carries_the_best_solution_so_far(solver):
    process = start(f"""
import signal
from symsoc import *
from tests.support import problem
signal.signal(signal.SIGINT, signal.default_int_handler)
for warm in (SGD(1, 0.1), SGD(1, 0.1, 64), Adaptive(), Grid()):
    solve(problem(), warm)
print("ready", flush=True)
try:
    solve(problem(), {solver})
except KeyboardInterrupt as stop:
    print(stop.solution.control(0)[0])
""")
    assert process.stdout.readline() == "ready\n"
    time.sleep(1.5)
    process.send_signal(signal.SIGINT)
    assert -1 < float(process.communicate(timeout=30)[0]) < 0


def test_the_progress_bar(capsys):
    symsoc.solve(problem(), SGD(1000, 0.1))
    assert not capsys.readouterr().err
    symsoc.solve(problem(), SGD(1000, 0.1), progress=True)
    assert "100%" in capsys.readouterr().err
