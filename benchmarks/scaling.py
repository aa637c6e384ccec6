"""How time and memory grow, how near the kernels come to this processor's limits, and what a cluster gains.

python -m benchmarks.scaling [SECTION ...] prints the rows. With --write, it puts them in docs/performance.md.
Memory is read as Linux reports it.
"""

import re
import subprocess
import sys
import sysconfig
import tempfile
from functools import partial

import numpy as np
import sympy as sp

import symsoc
from benchmarks import cases, report
from benchmarks.speed import BATCH, SPECS, sgd_step
from benchmarks.timing import best, duration, in_new_processes, once
from symsoc import SGD, Grid, Problem, solve
from symsoc.compiling import library, toolchain

PRELUDE = """
import resource, time, numpy as np, symsoc
from benchmarks import cases
from symsoc import *
def peak():  # getrusage would count the process that started this one
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024
"""


def _run(code):
    return in_new_processes(PRELUDE + code, 1)[0][1].split()


def models():
    yield (
        "Model",
        "From Problem to a first result, empty cache",
        "Over pendulum's",
        "Peak MB, compiler included",
        "A step of a path, one thread",
    )
    first = None
    for name in ("pendulum()", "dense_linear(100)", "hjb_100().spec", "chain(100)", "chain(1000)"):
        seconds, memory = map(
            float,
            _run(f"""
spec = cases.{name}
start = time.perf_counter()
solve(Problem(**spec), SGD(1, 1e-3, 64), steps=20).control(0)
print(time.perf_counter() - start, peak() + resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"""),
        )
        first = first or seconds
        yield (
            name.removesuffix(".spec"),
            duration(seconds),
            f"{seconds / first:.1f}",
            f"{memory:.0f}",
            duration(sgd_step(eval(name, vars(cases)), 20, 512, 1)),
        )


def growth():
    yield "What grows tenfold", "Before", "After", "Ratio"
    problem, price = Problem(**cases.paper_1_noisy().spec), sp.Symbol("price")
    solution = solve(problem)
    priced = Problem(
        **cases.scalar(
            cases.u - cases.x, 0.3, 0, running_cost=(cases.x - price) ** 2 + cases.u**2, parameters={price: 0}
        )
    )

    def series(rows):
        return symsoc.Series(np.arange(rows) / rows, np.random.default_rng(0).random(rows), "step")

    jobs = {
        "SGD: steps from 50": lambda f: solve(problem, SGD(200, 0.1, BATCH), steps=50 * f),
        "SGD: batch from 4,096": lambda f: solve(problem, SGD(200, 0.1, BATCH * f)),
        "Grid: steps from 50, on 201 points": lambda f: solve(problem, Grid(201), steps=50 * f),
        "Adaptive: steps from 50": lambda f: solve(problem, steps=50 * f),
        "Adaptive: Series from 240 rows": lambda f: solve(priced, parameters={price: series(240 * f)}),
        "simulate: paths from 100,000": lambda f: solution.simulate(100_000 * f),
        "simulate: steps from 50": lambda f: solution.simulate(50_000, steps=50 * f),
    }
    for name, job in jobs.items():
        before, after = (best(partial(job, factor)) for factor in (1, 10))
        yield name, duration(before), duration(after), f"{after / before:.1f}"


def memory():
    yield "Check", "Result"
    example = "problem = Problem(**cases.paper_1().spec)\n"
    sizes = _run(
        example
        + "for k, b in ((100, 4096), (10_000, 4096), (10, 4_096_000)):"
        + " solve(problem, SGD(k, 0.1, b), steps=20); print(round(peak()))"
    )
    yield (
        "Peak MB after SGD(100, batch=4096), then 100 times the iterations, then 1,000 times the batch",
        ", ".join(sizes),
    )
    sizes = _run(
        example
        + """
for i in range(1101):
    solve(problem, parameters={cases.s: 0.01 + i * 1e-6}).cost
    if i in (100, 1100): print(round(peak(), 1))"""
    )
    yield "Peak MB after 100 default solves, then after 1,000 more", ", ".join(sizes)
    sizes = _run("""
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
problem = Problem(**cases.paper_2().spec)
solution = solve(problem)
calls = lambda: solve(problem, Grid(300)), lambda: solve(problem, SGD(1, 0.1, 64), steps=1e6)
for call in (*calls, lambda: solution.simulate(1e7)):
    start = time.perf_counter()
    try: call()
    except ProblemError: print(f"{time.perf_counter() - start:.2f}")""")
    yield "Seconds to refuse a mesh, a step count and a `simulate` call, under a 2 GB cap", ", ".join(sizes)


def cluster():
    from distributed import Client, LocalCluster

    yield "Job", "One worker", "Two workers", "Ratio"
    problem = Problem(**cases.paper_1_noisy().spec)
    jobs = {
        "sweep of 32 cases, SGD(3e6)": partial(
            symsoc.sweep, problem, [{cases.s: v} for v in np.linspace(0.1, 0.5, 32)], SGD(3e6, 1e-3), steps=20
        ),
        "solve, SGD(3, batch=1e8)": partial(solve, problem, SGD(3, 0.1, 1e8), steps=20),
    }
    seconds = []
    for workers in (1, 2):
        with (
            LocalCluster(n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as local,
            Client(local) as client,
        ):
            seconds.append([best(partial(job, executor=client)) for job in jobs.values()])
    for name, one, two in zip(jobs, *seconds, strict=True):
        yield name, duration(one), duration(two), f"{one / two:.2f}"


PEAK = """# cython: language_level=3
cdef public long long multiply_adds(double* out, long long count) noexcept nogil:
    cdef double a[64]
    cdef double b[64]
    cdef double factor = out[64]
    cdef long long n, i
    for i in range(64):
        a[i], b[i] = out[i], -out[i]
    for n in range(count):
        for i in range(64):
            a[i] = a[i] * factor + 1.0
            b[i] = b[i] * factor + 1.0
    for i in range(64):
        out[i] = a[i] + b[i]
    return 0
"""
DRAWS = """
cdef public long long draw(double* out, long long count) noexcept nogil:
    cdef long long i
    for i in range(count):
        draw_random(out, 1, i * 1024, 1024)
    return 0
"""


def _kernel_text(spec, solver):
    with tempfile.TemporaryDirectory() as folder:
        return symsoc.emit(Problem(**spec), folder, solver).read_text()


def _lane_loops(text):
    """How many loops over lanes the problem's own functions hold, and how many of them GCC reports as vectorised."""
    with tempfile.TemporaryDirectory() as folder:
        run = partial(subprocess.run, cwd=folder, check=True, capture_output=True, text=True)
        with open(f"{folder}/k.pyx", "w") as file:
            file.write(text)
        run([sys.executable, "-m", "cython", "k.pyx"])
        log = run(
            [
                "gcc",
                "-c",
                "-fPIC",
                f"-I{sysconfig.get_path('include')}",
                *toolchain.current().flags,
                "-fopt-info-vec-optimized",
                "k.c",
            ]
        ).stderr
        with open(f"{folder}/k.c") as file:
            lines = file.readlines()
    vectorised = {int(line) for line in re.findall(r"k\.c:(\d+):\d+: optimized: loop vectorized", log)}
    loops, function = [], ""
    for number, line in enumerate(lines, 1):
        function = line if line.startswith("static") else function
        if (
            re.search(r"_(forward|backward|expect|shape_\d+)\(", function)
            and "for (" in line
            and "lane =" in lines[number]
        ):
            loops.append(number)
    return len(loops), len(vectorised.intersection(loops))


def floor():
    """The floor of a step is its normal draws, plus its arithmetic at the processor's measured peak."""
    from symsoc.control.law import plain_values
    from symsoc.runtime.kernel import path_kernel
    from symsoc.schemes.paper import PAPER

    yield (
        "Problem",
        "A step, one thread",
        "Draws",
        "Arithmetic at peak",
        "Over the floor",
        "Lane loops vectorised: SGD, Adaptive",
    )
    buffer = np.full(1024, 0.5)
    peak, draw = (
        library.load(library.Program(PEAK, ("multiply_adds",)))["multiply_adds"],
        library.load(library.Program(_kernel_text(cases.pendulum(), SGD(1, 1, 2)) + DRAWS, ("draw",)))["draw"],
    )
    an_operation = min(once(partial(peak, buffer.ctypes.data, 10**7)) for _ in range(3)) / (256 * 10**7)
    a_normal = min(once(partial(draw, buffer.ctypes.data, 10**5)) for _ in range(3)) / (1024 * 10**5)
    for name, (spec, steps) in SPECS.items():
        system = Problem(**spec)._system
        source = path_kernel(system, PAPER, plain_values(system.controls), single=False, descends=True).source
        parts = source.normals * a_normal, (source.operations - 10 * source.normals) * an_operation
        loops = ", ".join(
            "{1} of {0}".format(*_lane_loops(_kernel_text(spec, s))) for s in (SGD(1, 1, 2), symsoc.Adaptive())
        )
        seconds = sgd_step(spec, steps, BATCH, 1)
        yield name, duration(seconds), *map(duration, parts), f"{seconds / sum(parts):.1f}", loops


if __name__ == "__main__":
    report.main([models, growth, memory, cluster, floor])
