"""What release 1.0 stored gives the results that it gave there. See release_1_0/write.py."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file

STORED = Path(__file__).with_name("release_1_0")
UNPACKED = load_file(STORED / "unpacked.safetensors")
FORMS = json.loads(safe_open(STORED / "unpacked.safetensors", "numpy").metadata()["forms"])


@pytest.mark.parametrize("name", FORMS)
def test_unpacked_weights_multiply_and_unpack_as_they_did(ctx, name):
    layout, params = FORMS[name]
    prefix = f"{name}."
    tensors = {
        key.removeprefix(prefix): UNPACKED[key] for key in UNPACKED if key.startswith(prefix)
    }
    weights = ctx.pack_weights(layout, tensors, **params)
    np.testing.assert_allclose(weights.matmul(UNPACKED["x"]), UNPACKED[name], atol=1e-4)
    np.testing.assert_equal(weights.unpack(), (layout, tensors, params))


@pytest.mark.parametrize("layout", ["fused", "tbe"])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_the_rows_of_a_table_keep_their_values(ctx, layout, bits):
    stored = load_file(STORED / "tables.safetensors")
    values = stored[f"{layout}{bits}"]
    table = ctx.embedding_table(stored[f"{layout}{bits}.rows"], bits, layout=layout, dim=48)
    np.testing.assert_equal(table.dequantize(), values)
