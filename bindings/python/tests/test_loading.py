"""What happens in a new process."""

import importlib.util
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import environment, open_context

PRODUCT = """
import sys, time, numpy as np, qkernels
ctx = qkernels.Context({device!r})
start = time.perf_counter()
y = ctx.quantize(np.full((16, 128), 7, np.float16)).matmul(np.ones(128, np.float16))
seconds = time.perf_counter() - start
assert (y == 7 * 128).all(), y
"""
TORCH = """
import torch
assert torch.ones(3, device="cuda" if torch.cuda.is_available() else "cpu").sum().item() == 3
"""


def run_python(code, **variables):
    command = [sys.executable, "-B", "-c", code]
    return subprocess.run(command, env=environment(**variables), capture_output=True, text=True)


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_the_first_call_needs_no_framework_compiler_or_cache(device, tmp_path):
    code = PRODUCT.format(device=open_context(device).device) + (
        "assert seconds < 1, seconds\nassert not {'torch', 'cupy'} & sys.modules.keys()"
    )
    folders = dict.fromkeys(["PATH", "HOME", "XDG_CACHE_HOME", "CUDA_CACHE_PATH"], str(tmp_path))
    process = run_python(code, **folders)
    assert process.returncode == 0, process.stderr
    assert process.stdout == process.stderr == ""
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and file.stat().st_size]


def test_it_loads_before_and_after_torch():
    if importlib.util.find_spec("torch") is None:
        pytest.skip("NOT TESTED WITH PyTorch: it is not installed")
    product = PRODUCT.format(device=None)
    with ThreadPoolExecutor() as pool:
        for process in pool.map(run_python, [product + TORCH + product, TORCH + product + TORCH]):
            assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("library", ["/no/such/libqkernels.so.1", "libm.so.6"])
def test_a_missing_or_wrong_library_says_what_to_do(library):
    complaint = run_python("import qkernels", QKERNELS_LIBRARY=library).stderr.splitlines()[-1]
    assert complaint.startswith("ImportError")
    assert library in complaint
    assert "QKERNELS_LIBRARY" in complaint
