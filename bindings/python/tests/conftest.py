from collections import Counter

import numpy as np
import pytest

import qkernels
from support import open_context


@pytest.fixture(scope="session", params=["cpu", "cpu-staged", "cuda:0"])
def ctx(request):
    if request.param != "cpu-staged":
        return open_context(request.param)
    # Told that its memory is not the host's, a CPU context copies arrays just as a GPU's does.
    context = qkernels.Context("cpu")
    context._device.location = 0
    return context


@pytest.fixture
def rng():
    return np.random.default_rng(20240229)


def pytest_terminal_summary(terminalreporter):
    """Says what was skipped once for each reason, where -rs would for each test."""
    skipped = terminalreporter.stats.get("skipped", [])
    for reason, count in Counter(report.longrepr[2] for report in skipped).items():
        line = f"{count} skipped. {reason.removeprefix('Skipped: ')}"
        terminalreporter.write_line(line, yellow=True, bold=True)
