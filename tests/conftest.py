import os

import matplotlib
import pytest
from hypothesis import HealthCheck, settings

matplotlib.use("Agg")
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--problems", type=int, default=6, help="how many random problems to compile and check")


def pytest_generate_tests(metafunc):
    if "problem_seed" in metafunc.fixturenames:
        metafunc.parametrize("problem_seed", range(metafunc.config.getoption("problems")))


@pytest.fixture(scope="session", autouse=True)
def kernel_cache(tmp_path_factory):
    """One cache for the whole run, and not the user's own unless SYMSOC_CACHE_DIR says so."""
    base = tmp_path_factory.getbasetemp()
    os.environ.setdefault(
        "SYMSOC_CACHE_DIR", str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "kernels")
    )


@pytest.fixture
def no_compiler(monkeypatch, tmp_path):
    monkeypatch.setenv("SYMSOC_CACHE_DIR", str(tmp_path / "empty"))
    monkeypatch.setenv("CC", "no-such-compiler")


@pytest.fixture
def builds(monkeypatch):
    """The distinct kernels that were asked for."""
    from symsoc.compiling import library

    texts, load = set(), library.load
    monkeypatch.setattr(library, "load", lambda text: texts.add(text) or load(text))
    return texts
