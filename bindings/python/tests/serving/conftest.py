"""Sets up vLLM, before it is imported, to run on the CPU and talk to nothing but loopback."""

import gc
import os
import sys
import tomllib
from pathlib import Path

import pytest

HERE = Path(__file__).parent
SETTINGS = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_SERVER_DEV_MODE": "1",  # for asking workers about their layers
    "OMP_NUM_THREADS": "1",
}
os.environ.update(SETTINGS)


@pytest.fixture(scope="session", autouse=True)
def _installed(tmp_path_factory):
    """Gives the source tree the entry points that pip would, and adds the stand-ins'."""
    project = tomllib.loads((HERE.parents[3] / "pyproject.toml").read_text())["project"]
    plugins = project["entry-points"]["vllm.general_plugins"] | {"cpu": "stand_ins:register"}
    site = tmp_path_factory.mktemp("site")
    (info := site / "plugins-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plugins\nVersion: 1\n")
    lines = [f"{name} = {target}" for name, target in plugins.items()]
    (info / "entry_points.txt").write_text("\n".join(["[vllm.general_plugins]", *lines]))
    sys.path.append(str(site))
    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, [site, HERE, HERE.parents[1]]))


@pytest.fixture
def engine():
    """Makes an engine in this process, which can have only one at a time."""
    import vllm
    from vllm.distributed import cleanup_dist_env_and_memory

    from engine_support import USUAL

    def make(path, **options):
        made.append(vllm.LLM(str(path), **USUAL | options))
        return made[-1]

    made = []
    yield make
    for llm in made:
        llm.llm_engine.engine_core.shutdown()
    if not made:
        cleanup_dist_env_and_memory()
    made.clear()
    gc.collect()  # or its finalizer would end the process groups of a later one
