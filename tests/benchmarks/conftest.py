"""Benchmarks record figures and assert only that results are correct.

Run them with `pytest tests/benchmarks`; the table is printed at the end.
"""

import random

import pytest

_SEED = random.SystemRandom().randrange(2**32)
_ROWS = []


@pytest.fixture
def rng():
    """A generator with a new seed for each run, so that code cannot be tuned to its input."""
    return random.Random(_SEED)


@pytest.fixture(params=[0.1, 1], ids=["tenth", "full"])
def scale(request):
    return request.param


@pytest.fixture
def record():
    """Add a row to the table: what was timed, our result, the peer or floor, and the target."""

    def add_row(workload, result, beside="", target=""):
        _ROWS.append((workload, result, beside, target))

    return add_row


def pytest_terminal_summary(terminalreporter):
    if _ROWS:
        terminalreporter.section(f"benchmarks, seed {_SEED}")
        for row in [("Work", "Result", "Peer or floor", "Target"), ("---",) * 4, *_ROWS]:
            terminalreporter.line(f"| {' | '.join(row)} |")
