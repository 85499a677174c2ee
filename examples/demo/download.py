"""Fetches the demo's model from huggingface.co, once."""

import os
import sys
from pathlib import Path

from checkpoint import DemoError

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FALLBACK = "openai-community/gpt2"
CACHE = Path(__file__).resolve().parents[2] / "build" / "models"

_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")


def default_model() -> tuple[str, Path]:
    """The name and folder of MODEL, or of FALLBACK if that cannot be had."""
    for name in (MODEL, FALLBACK):
        print(f"Fetching {name} into {CACHE}", file=sys.stderr)
        try:
            return name, fetch(name)
        except Exception as error:  # the hub's client and its HTTP library share no base class
            reason = str(error).strip().partition("\n")[0]
            print(f"{name} cannot be had: {reason}", file=sys.stderr)
    raise DemoError("no model could be downloaded; check the network, or pass --model FOLDER")


def fetch(name: str) -> Path:
    # Imported here because it reads this variable on import, and --model needs no hub.
    os.environ.setdefault("HF_XET_CACHE", str(CACHE / "xet"))
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    for file in _FILES:
        cached = try_to_load_from_cache(name, file, cache_dir=CACHE)
        path = cached if isinstance(cached, str) else hf_hub_download(name, file, cache_dir=CACHE)
    return Path(path).parent
