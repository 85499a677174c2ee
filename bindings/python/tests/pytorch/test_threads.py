from pathlib import Path

import torch

from qkernels.torch import _devices


def test_the_cpu_context_runs_on_pytorchs_threads(monkeypatch, request):
    monkeypatch.setattr(_devices, "_contexts", {})
    before = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(before))
    torch.set_num_threads(3)
    weight, x = torch.randn(512, 256).exp(), torch.randn(20, 256)  # exp starts those threads
    threads = set(Path("/proc/self/task").iterdir())

    context = _devices.context("cpu")
    weights = context.quantize(weight)
    y = weights.matmul(x)
    assert context.processors == 3
    assert set(Path("/proc/self/task").iterdir()) <= threads
    expected = x @ torch.from_numpy(weights.dequantize()).T
    torch.testing.assert_close(y, expected, rtol=1e-4, atol=1e-3)
