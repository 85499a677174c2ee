"""Large and hostile folders: time, memory and names."""

import json
import subprocess
import sys
import time

import numpy as np
import pytest
from safetensors.numpy import save_file

from folders import load
from qkernels._command.main import main
from support import environment

LAYER = {
    "qweight": np.zeros((4, 32), np.int32),
    "qzeros": np.full((1, 4), 0x77777777, np.int32),
    "scales": np.ones((1, 32), np.float16),
}


def save(path, names, **settings):
    path.mkdir(exist_ok=True)
    tensors = {f"{name}.{role}": LAYER[role] for name in names for role in LAYER}
    save_file(tensors, path / "model.safetensors")
    config = {"quant_method": "gptq", "bits": 4, "group_size": 32} | settings
    (path / "config.json").write_text(json.dumps({"quantization_config": config}))
    return path


def least_time(action, path):
    def once():
        start = time.process_time()
        action(path)
        return time.process_time() - start

    return min(once() for _ in range(3))


@pytest.mark.parametrize("action", [load, lambda path: main(["inspect", str(path)])])
def test_time_is_linear_with_a_pattern_for_each_layer(tmp_path, action):
    """Whatever is quadratic takes 100 times as long, so noise cannot hide it or fake it."""
    times = []
    for count in (150, 1500):
        names = [f"layers.{i}.up" for i in range(count)]
        overrides = {rf".*\.{i}\.up$": {"sym": bool(i % 2)} for i in range(count)}
        times.append(least_time(action, save(tmp_path / str(count), names, dynamic=overrides)))
    assert times[1] < 30 * times[0]


def test_inspect_escapes_control_characters(tmp_path, capsys):
    assert main(["inspect", str(save(tmp_path, ["é\x1b[2J\nup\u202e"]))]) == 0
    assert capsys.readouterr().out.splitlines()[1].startswith(r"é\x1b[2J\nup\u202e  32 x 32")


WITH_LITTLE_ADDRESS_SPACE = r"""
import re, resource, sys, qkernels
used = 1024 * int(re.search(r"VmSize:\s*(\d+)", open("/proc/self/status").read())[1])
for room in (128 << 20, 384 << 20):
    resource.setrlimit(resource.RLIMIT_AS, (used + room, resource.RLIM_INFINITY))
    try:
        qkernels.Checkpoint(sys.argv[1]).tensors["big"]
    except qkernels.Error as error:
        print(error.status.name, error)
"""


def test_a_lack_of_address_space_is_named(tmp_path):
    size = 256 << 20
    header = json.dumps({"big": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}})
    with (tmp_path / "model.safetensors").open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header.encode())
        file.truncate(file.tell() + size)
    (tmp_path / "config.json").write_text("{}")
    command = [sys.executable, "-c", WITH_LITTLE_ADDRESS_SPACE, tmp_path]
    mapping, copying = subprocess.check_output(command, env=environment(), text=True).splitlines()
    assert mapping.startswith("OUT_OF_MEMORY cannot map")
    assert "ulimit -v" in mapping
    assert copying == f"OUT_OF_MEMORY out of host memory for the {size} bytes of 'big'"


ON_A_SMALL_STACK = """
import threading, qkernels
layer = {"a.qweight": ("int32", (24, 8)), "a.qzeros": ("int32", (2, 1))}
layer["a.scales"] = "float16", (2, 8)
def match():
    nested = ["(" * 100 + "a" * 800 + ")" * 100, "(?=" * 100 + "a" + ")" * 100]
    for pattern in [*nested, "." * 1024, "a?" * 512, "(a?){600}", "a|" * 512, "a" + "*" * 1023]:
        config = {"quant_method": "gptq", "bits": 4, "group_size": 96}
        config["dynamic"] = {pattern: {"group_size": 128}}
        print(len(qkernels.Checkpoint.from_config(config).attach(layer).layers), end="")
threading.stack_size(1 << 20)
threading.Thread(target=match).start()
"""


def test_the_largest_patterns_fit_a_small_stack():
    command = [sys.executable, "-c", ON_A_SMALL_STACK]
    assert subprocess.check_output(command, env=environment()) == b"1" * 7
