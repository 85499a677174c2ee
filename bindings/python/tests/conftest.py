from collections import Counter
from importlib.util import find_spec

import numpy as np
import pytest

import qkernels
from support import open_context

HAS_TORCH = find_spec("torch") is not None
collect_ignore = [] if HAS_TORCH else ["pytorch"]
collect_ignore += [] if find_spec("vllm") else ["serving"]


@pytest.fixture(scope="session", params=["cpu", "cpu-staged", "cuda:0"])
def ctx(request):
    if request.param != "cpu-staged":
        return open_context(request.param)
    # Told that its memory is not the host's, a CPU context copies arrays just as a GPU's does.
    context = qkernels.Context("cpu")
    context._device.location = 0
    context._device.keep_until_run = lambda *_: None  # it has no streams to follow
    return context


@pytest.fixture
def rng():
    return np.random.default_rng(20240229)


def pytest_terminal_summary(terminalreporter):
    """Says what was skipped once for each reason, where -rs would for each test."""
    if not HAS_TORCH:
        line = "qkernels.torch was NOT TESTED: PyTorch is not installed"
        terminalreporter.write_line(line, yellow=True, bold=True)
    skipped = terminalreporter.stats.get("skipped", [])
    for reason, count in Counter(report.longrepr[2] for report in skipped).items():
        line = f"{count} skipped. {reason.removeprefix('Skipped: ')}"
        terminalreporter.write_line(line, yellow=True, bold=True)
