import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from distributed import Client, LocalCluster

import symsoc
from benchmarks import cases
from symsoc import SGD
from tests.support import a, problem, u, x

WEIGHTED = problem(running_cost=(x**2 + a * u**2) / 2, parameters={a: 1})
CASES = [{a: value} for value in np.linspace(0.5, 2, 24)]


def bits(solutions):
    return [solution._controller.rows.tobytes() for solution in solutions]


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        yield client


def test_two_hundred_cases_compile_once(builds):
    weights = np.linspace(0.5, 2, 200)
    solutions = symsoc.sweep(WEIGHTED.replace(), [{a: value} for value in weights])
    exact = -np.tanh(weights**-0.5) / np.sqrt(weights)
    np.testing.assert_allclose([solution.control(0)[0] for solution in solutions], exact, rtol=3e-3)
    assert len(builds) == 1


def test_a_failing_case_loses_no_other():
    with pytest.warns(RuntimeWarning, match=r"Cases \[1\] failed.*unbounded"):
        first, failed, last = symsoc.sweep(WEIGHTED, [{a: 1}, {a: -1}, {a: 2}])
    assert isinstance(failed, symsoc.SolveError) and first.cost < last.cost


def test_a_process_pool_changes_no_bit():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert bits(symsoc.sweep(WEIGHTED, CASES, executor=pool)) == bits(symsoc.sweep(WEIGHTED, CASES))


def test_a_cluster_changes_no_bit(client):
    assert bits(symsoc.sweep(WEIGHTED, CASES, executor=client)) == bits(symsoc.sweep(WEIGHTED, CASES))
    noisy = symsoc.Problem(**cases.paper_1_noisy().spec)
    for solver in (SGD(4, lambda i: 0.3 / (1 + i), 50_000), symsoc.Adaptive(3e-4)):
        before = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
        assert bits([symsoc.solve(noisy, solver, executor=client)]) == bits([symsoc.solve(noisy, solver)])
        assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) > before


def test_killing_a_worker_loses_nothing(client):
    solver, victim, killed = SGD(1e6, 1e-3), next(iter(client.run(os.getpid).values())), threading.Event()
    expected = bits(symsoc.sweep(WEIGHTED, CASES, solver))

    def kill():
        time.sleep(0.7)
        os.kill(victim, signal.SIGKILL)
        killed.set()

    threading.Thread(target=kill).start()
    assert bits(symsoc.sweep(WEIGHTED, CASES, solver, executor=client)) == expected
    assert killed.is_set()
