"""Two ranks, each in a process of its own."""

import json
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from urllib.error import URLError
from urllib.request import ProxyHandler, Request, build_opener

from engine_support import COUNT, PROMPTS, SIZES, USUAL, count_ours, expected
from folders import Folder, gptq_tensors


@contextmanager
def server(path, *options):
    """Gives a function that posts to `vllm serve`."""

    def post(route, **body):
        headers = {"Content-Type": "application/json"}
        request = Request(f"http://127.0.0.1:{port}/{route}", json.dumps(body).encode(), headers)
        with build_opener(ProxyHandler({})).open(request) as response:
            return json.load(response)

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", path, *options]
    command += ["--host=127.0.0.1", f"--port={port}", "--tensor-parallel-size=2"]
    for name, value in USUAL.items():
        text = json.dumps(value) if isinstance(value, dict) else value
        flag = name.replace("_", "-")
        command.append({True: f"--{flag}", False: f"--no-{flag}"}.get(text, f"--{flag}={text}"))
    with subprocess.Popen(command) as process:
        try:
            while not _answers(post):
                assert process.poll() is None, "the server has ended"
                time.sleep(0.5)
            yield post
        finally:
            process.terminate()


def _answers(post):
    try:
        return post("collective_rpc", method="quant_methods")
    except URLError as error:
        if not isinstance(error.reason, ConnectionRefusedError):
            raise
        return None


def completions(post):
    options = {"max_tokens": COUNT, "temperature": 0, "ignore_eos": True, "return_token_ids": True}
    return [
        one["token_ids"] for one in post("v1/completions", prompt=PROMPTS, **options)["choices"]
    ]


def test_a_dense_model_through_the_server(tmp_path):
    """Both ranks have the one key head, and the second has the padding of the vocabulary."""
    folder = Folder(tmp_path, key_heads=1, **SIZES).gptq(act_order=True, lm_head=True)
    folder.store("lm_head", gptq_tensors(folder.plain("lm_head", 4), 4, "wrap"))
    with server(path := folder.save()) as post:
        assert count_ours(post("collective_rpc", method="quant_methods")["results"]) == [9, 9]
        assert completions(post) == expected(path)
