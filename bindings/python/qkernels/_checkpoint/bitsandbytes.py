"""Writes NF4 as bitsandbytes stores it."""

import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._context import Context
from .._layouts import FORMATS
from .._weights import Weights


def tensors_of(weights: Weights, ctx: Context, dtype: str) -> dict[str, NDArray[Any]]:
    """Of weights in whole groups of the usual size. `dtype` is the model's."""
    layout, plain, params = weights.unpack()
    every_code = {"codes": np.arange(16, dtype=np.uint8)[None], "scales": np.ones((1, 1), "f")}
    state = {
        "quant_type": "nf4",
        "blocksize": FORMATS["nf4"].group_size,
        "dtype": dtype,
        "shape": weights.shape,
    }
    codes = plain["codes"].reshape(-1, 1)
    return {
        "weight": codes[::2] << 4 | codes[1::2],
        "weight.absmax": plain["scales"].reshape(-1),
        "weight.quant_map": ctx.pack_weights(layout, every_code, **params).dequantize()[0],
        "weight.quant_state.bitsandbytes__nf4": np.frombuffer(json.dumps(state).encode(), np.uint8),
    }


def config_of(ignored: list[str]) -> dict[str, Any]:
    return {
        "quant_method": "bitsandbytes",
        "load_in_4bit": True,
        "bnb_4bit_quant_type": "nf4",
        "llm_int8_skip_modules": ignored,
    }
