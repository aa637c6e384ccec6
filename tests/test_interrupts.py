"""Ctrl-C at random moments. Each run is a process of its own, since the fault to catch is a crash."""

import pytest

from tests.support import run_python

INTERRUPTED = """
import os, random, signal, sys, threading
import numpy as np
from symsoc import *
from tests.support import problem, t, u, x

threads, rng = int(sys.argv[1]), random.Random(sys.argv[1])
signal.signal(signal.SIGINT, signal.default_int_handler)
stated = problem(drift=[u - x**3])
rule, seeds = solve(stated, SGD(10, 0.1), threads=threads), iter(range(10**9))

def run(solver, **options):
    return solve(stated, solver, threads=threads, seed=next(seeds), **options)

# Each job has a size: the small one compiles, and the large one keeps a kernel busy on arrays that malloc maps.
JOBS = [
    lambda n: run(SGD(n * 1000, 1e-3), steps=n),
    lambda n: run(SGD(n, 0.1, 10 * n), steps=n),
    lambda n: run(SGD(n, 0.01), policy=Surface(50), steps=min(n, 100)),
    lambda n: run(Grid(50, n, 1000, n, 0.1, {x: (-3, 3)}), steps=20),
    lambda n: run(Adaptive(0.5 / n**2)),
    lambda n: run(Adaptive(0.5 / n), policy=Neural((7,))),
    lambda n: solve(problem(horizon=1 + rng.random()), Riccati()),
    lambda n: run(SGD(1, 0.1), steps=10 * n).cost,
    lambda n: evaluate(stated, -x, steps=10 * n),
    lambda n: rule.simulate(n, steps=n),
]
expected = solve(stated, threads=threads).control(rule.times)
for job in JOBS:
    job(10)
    try:
        threading.Timer(rng.uniform(0.02, 0.4), os.kill, (os.getpid(), signal.SIGINT)).start()
        while True:
            job(3000)
    except KeyboardInterrupt:
        pass
    print(np.array_equal(solve(stated, threads=threads).control(rule.times), expected))
"""


@pytest.mark.parametrize("threads", [1, 2])
def test_interrupts_leave_the_process_alive_and_the_next_solve_right(threads):
    assert run_python(INTERRUPTED, threads, timeout=600).split() == ["True"] * 10
