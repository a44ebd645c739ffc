import gc
import os

import pytest

os.environ.setdefault("IRAD_VERIFY", "1")  # the verifier runs after every pass
gc.set_threshold(20_000)  # Numba's compiler allocates so much that the default spends a twentieth of the time here


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the tests marked `long`")
    parser.addoption("--programs", type=int, default=12, metavar="N", help="scales the number of generated programs")
    parser.addoption("--program-seed", type=int, default=0, metavar="S", help="which generated programs to check")


def pytest_configure(config):
    config.addinivalue_line("markers", "long: slow to compile or run; skipped without --long")


def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("long") and not config.getoption("long"):
            item.add_marker(pytest.mark.skip(reason="needs --long"))


@pytest.fixture(autouse=True, scope="module")
def short_collections():
    """Numba keeps all that it compiles, so the tests that call the collector would wait ever longer."""
    yield
    gc.collect()
    gc.freeze()
