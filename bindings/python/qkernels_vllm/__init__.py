"""The vLLM plugin: `vllm serve FOLDER --quantization qkernels`.

vLLM calls `register` in every process. That loads nothing of qkernels, which is why this package
lies beside it.
"""


def register() -> None:
    from . import _config  # noqa: F401
