"""GGUF files as checkpoints."""

import struct

import numpy as np
import pytest

import qkernels
from ggml_blocks import TYPES, matrix_of, random_blocks
from gguf_files import Tensor, gguf_bytes, quantized, write_gguf
from qkernels import Checkpoint, Status
from qkernels._command.main import main
from support import BFLOAT16, assert_product, normal, open_context, refused, run_examples
from vectors import assert_expected, each_vector, load

IQ2_XS = Tensor(17, (2, 256), bytes(2 * 74))


@pytest.fixture
def tensors(rng):
    return {
        "blk.0.ffn_up.weight": quantized("Q8_0", random_blocks(rng, "Q8_0", 3, 96)),
        "blk.0.ffn_up.bias": normal(rng, 3, dtype="float32"),
        "token_embd.weight": normal(rng, 5, 3, dtype=BFLOAT16),
    }


@each_vector("gguf")
def test_vectors_load_from_a_file(ctx, rng, tmp_path, path):
    stored, metadata = load(path)
    layer = quantized(metadata["ggml_type"], stored["weight"])
    file = write_gguf(tmp_path / "model.gguf", {}, {"output.weight": layer})
    weights = qkernels.load_checkpoint(file, ctx)["output"]
    assert_expected(weights.dequantize(), stored, metadata)
    x = normal(rng, 3, weights.shape[1])
    assert_product(weights.matmul(x), x, stored["expected"].astype(np.float64))


def test_a_file_of_the_gguf_package_is_read(rng, tmp_path):
    gguf = pytest.importorskip("gguf", reason="NOT TESTED AGAINST gguf: it is not installed")
    blocks = {name: random_blocks(rng, name, 3, 256) for name in TYPES}
    experts = random_blocks(rng, "Q4_K", 6, 512).reshape(3, 2, -1)
    norm = normal(rng, 7, dtype="float32")
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "llama", split_max_tensors=5)
    writer.add_block_count(2)
    writer.add_token_list(["a", "é\n\0", '"'])
    for name, array in blocks.items():
        writer.add_tensor(f"{name}.weight", array, raw_dtype=gguf.GGMLQuantizationType[name])
    writer.add_tensor("exps.weight", experts, raw_dtype=gguf.GGMLQuantizationType.Q4_K)
    writer.add_tensor("output_norm.weight", norm)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    parts = sorted(tmp_path.iterdir())
    assert len(parts) > 2
    for part in parts:
        config = Checkpoint(part).config
        assert (config["general.architecture"], config["llama.block_count"]) == ("llama", 2)
        assert config["tokenizer.ggml.tokens"] == ["a", "é\n\0", '"']
    loaded = qkernels.load_checkpoint(parts[0], open_context("cpu"))
    np.testing.assert_array_equal(loaded.pop("output_norm.weight"), norm)
    expected = {name: matrix_of(array, name) for name, array in blocks.items()}
    expected |= {f"exps.{i}": matrix_of(expert, "Q4_K") for i, expert in enumerate(experts)}
    assert loaded.keys() == expected.keys()
    for name, matrix in expected.items():
        np.testing.assert_array_equal(loaded[name].dequantize(), matrix)


@pytest.mark.parametrize("types", [("Q4_K", "Q6_K"), ("MXFP4", "Q5_0"), ("IQ4_XS", "Q2_K")])
def test_stacked_experts_pack_into_one_layer(ctx, rng, tmp_path, types):
    up_type, down_type = types
    kinds = {"gate": up_type, "up": up_type, "down": down_type}
    blocks = {
        name: random_blocks(rng, kind, 3 * 256, 256).reshape(3, 256, -1)
        for name, kind in kinds.items()
    }
    stacks = {f"ffn_{name}_exps.weight": quantized(kinds[name], blocks[name]) for name in kinds}
    layers = Checkpoint(write_gguf(tmp_path / "a.gguf", {}, stacks)).layers
    experts = ctx.pack_experts(
        "gguf",
        **{name: [layers[f"ffn_{name}_exps.{i}"].read() for i in range(3)] for name in kinds},
        ggml_type=up_type,
        down_params={"ggml_type": down_type},
    )
    x, ids = normal(rng, 20, 256), rng.integers(0, 3, (20, 2), np.int32)
    shares = rng.random((20, 2), np.float32)
    expected = np.zeros(x.shape)
    for i in range(3):
        gate, up, down = (matrix_of(blocks[name][i], kinds[name]).astype(float) for name in kinds)
        y = (x @ gate.T / (1 + np.exp(-x @ gate.T)) * (x @ up.T)) @ down.T
        expected += (shares * (ids == i)).sum(axis=1, keepdims=True) * y
    for m in (1, 20):
        error = experts(x[:m], ids[:m], shares[:m]) - expected[:m]
        assert np.linalg.norm(error) < 2e-3 * np.linalg.norm(expected[:m])


def test_the_manuals_examples_run(rng, tmp_path, tensors):
    path = write_gguf(tmp_path / "a.gguf", {}, tensors | {"output_norm.weight": FLOATS})
    run_examples("gguf.md", qkernels=qkernels, FILE=path, blocks=random_blocks(rng, "Q4_K", 2, 256))


def test_metadata_of_every_type_is_the_config(tmp_path):
    numbers = {name: np.iinfo(name).min for name in ("int8", "int16", "int32", "int64")}
    numbers |= {name: np.iinfo(name).max for name in ("uint8", "uint16", "uint32", "uint64")}
    numbers |= {"float32": float(np.float32(1e-5)), "float64": -np.inf, "bool": True}
    others = {"text": "", "lists": [[1, 2], ["a/b"]]}
    metadata = {name: np.array(value, name) for name, value in numbers.items()} | others
    assert Checkpoint(write_gguf(tmp_path / "blob", metadata, {})).config == numbers | others


def test_text_that_is_not_utf8_gets_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="tokens has bytes that are not UTF-8"):
        config = Checkpoint(write_gguf(tmp_path / "a.gguf", {"tokens": [b"a\xe9b"]}, {})).config
    assert config == {"tokens": ["a\ufffdb"]}


@pytest.mark.parametrize("alignment", [1, 8, 24, 4096])
def test_any_alignment_is_read(tmp_path, tensors, alignment):
    path = write_gguf(tmp_path / "a.gguf", {"general.alignment": alignment}, tensors)
    checkpoint = Checkpoint(path)
    for name in ("blk.0.ffn_up.bias", "token_embd.weight"):
        np.testing.assert_array_equal(checkpoint.tensors[name], tensors[name], strict=True)
    layer = checkpoint.layers["blk.0.ffn_up"]
    assert (layer.layout, layer.params) == ("gguf", {"ggml_type": "Q8_0"})
    assert layer.read()["weight"].tobytes() == tensors["blk.0.ffn_up.weight"].data


def test_a_type_that_is_not_computed_spoils_only_its_own_tensor(tmp_path, tensors, capsys):
    odd = {"a.weight": IQ2_XS, "b.weight": Tensor(1000, (2, 8), bytes(9))}
    path = write_gguf(tmp_path / "a.gguf", {}, odd | tensors)
    layers, ctx = Checkpoint(path).layers, open_context("cpu")
    with refused("a is IQ2_XS, which qkernels does not compute", Status.UNSUPPORTED):
        layers["a"].pack(ctx)
    with refused("b is type 1000 of ggml, which", Status.UNSUPPORTED):
        layers["b"].read()
    assert layers["blk.0.ffn_up"].pack(ctx, columns=range(32, 64)).shape == (3, 32)

    assert main(["inspect", str(path)]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["a", "2", "x", "256", "0.00", "IQ2_XS"] in rows
    assert ["blk.0.ffn_up", "3", "x", "96", "0.00", "Q8_0"] in rows


def test_a_file_that_is_cut_anywhere_is_refused(tmp_path, tensors):
    whole, path = gguf_bytes({"tokens": ["a", "b"], "count": 2}, tensors), tmp_path / "a.gguf"
    for size in range(4, len(whole)):
        path.write_bytes(whole[:size])
        with refused("a.gguf is cut short or damaged"):
            Checkpoint(path)


def with_number(data, at, number, code="<Q"):
    return data[:at] + struct.pack(code, number) + data[at + struct.calcsize(code) :]


def nested(depth):
    return [nested(depth - 1)] if depth else 1


ONE_LIST = gguf_bytes({"k": [1]}, {})
FLOATS = np.zeros(16, np.float32)
TWO_TENSORS = gguf_bytes({}, {"a": FLOATS, "b": FLOATS})
SECOND_OFFSET = 24 + 2 * 33 - 8


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is not a folder, nor a file of GGUF"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (with_number(ONE_LIST, 8, 2**60), f"claims {2**60} tensors"),
        (with_number(ONE_LIST, 16, 2**63), f"claims {2**63} keys"),
        (with_number(ONE_LIST, 24, 2**64 - 1), "bytes of text"),
        (with_number(ONE_LIST, 41, 2**40), f"claims {2**40} elements"),
        (with_number(ONE_LIST, 37, 13, "<I"), "k has the type 13"),
        (gguf_bytes({"k": nested(17)}, {}), "nests more than 16 lists"),
        (gguf_bytes({"k1": 1, "k2": 2}, {}).replace(b"k2", b"k1"), "the key k1 twice"),
        (gguf_bytes({"general.alignment": 0}, {}), "general.alignment is 0"),
        (gguf_bytes({}, {b"\xff\x1b": FLOATS}), r"the name \ufffd\\x1b, but"),
        (gguf_bytes({}, {"a": Tensor(0, (2**40, 0, 2**40), b"")}), "shape of a is too large"),
        (gguf_bytes({}, {"a": Tensor(2, (2, 48), bytes(54))}), "not whole blocks of Q4_0"),
        (gguf_bytes({}, {"a": Tensor(2, (2**30, 0, 32), b"")}), "a is quantized, but has no"),
        (gguf_bytes({}, {"a": FLOATS, "a.weight": IQ2_XS}), "two tensors for the name a"),
        (with_number(TWO_TENSORS, SECOND_OFFSET, 32), "a overlaps another tensor"),
        (with_number(TWO_TENSORS, SECOND_OFFSET, 60), "b is not aligned to 32"),
        (with_number(TWO_TENSORS, SECOND_OFFSET, 2**64 - 32), "b ends beyond it"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_refused_with_the_cause(tmp_path, data, cause):
    (tmp_path / "a.gguf").write_bytes(data)
    with refused(cause):
        Checkpoint(tmp_path / "a.gguf")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (with_number(ONE_LIST, 4, 1, "<I"), "GGUF version 1"),
        (with_number(ONE_LIST, 4, 3, ">I"), "big-endian"),
        (gguf_bytes({"general.quantization_version": 3}, {}), "quantization_version in .* is 3"),
    ],
    ids=["version 1", "big-endian", "newer blocks"],
)
def test_other_versions_are_refused_by_name(tmp_path, data, cause):
    (tmp_path / "a.gguf").write_bytes(data)
    with refused(cause, Status.UNSUPPORTED):
        Checkpoint(tmp_path / "a.gguf")


def test_parts_that_do_not_belong_together_are_refused(tmp_path):
    def write(name, number, tensor):
        split = {"split.no": np.uint16(number), "split.count": np.uint16(2)}
        return write_gguf(tmp_path / name, split | {"split.tensors.count": 2}, tensor)

    first = write("m-00001-of-00002.gguf", 0, {"a": FLOATS})
    with refused("m-00002-of-00002.gguf is missing"):
        Checkpoint(first)
    with refused("name the file itself, as in .*m-00001-of-00002.gguf"):
        Checkpoint(tmp_path)
    with refused("its name must end in -00002-of-00002.gguf"):
        Checkpoint(write("renamed.gguf", 1, {}))
    for number, tensor, cause in [
        (0, {"b": FLOATS}, "is not part 2 of 2"),
        (1, {}, "have 1 tensors, but split.tensors.count is 2"),
        (1, {"a": FLOATS}, "two tensors for the name a"),
    ]:
        write("m-00002-of-00002.gguf", number, tensor)
        with refused(cause):
            Checkpoint(first)
