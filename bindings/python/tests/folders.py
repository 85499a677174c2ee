"""Writes tiny Llamas as Hugging Face folders, in each format, with packers of the tests' own."""

import json

import numpy as np
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file

import qkernels
from support import decode, open_context, plain_tensors

WIDTH, INNER, DEPTH, VOCABULARY = 64, 192, 2, 288
GROUP_SIZE = 32


def llama(width=WIDTH, inner=INNER, heads=4, key_heads=2, vocabulary=VOCABULARY):
    """The config, and the shape of each tensor."""
    config = {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "hidden_size": width,
        "intermediate_size": inner,
        "num_hidden_layers": DEPTH,
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
        "vocab_size": vocabulary,
    }
    block = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (width, width),
        "self_attn.k_proj": (width // heads * key_heads, width),
        "self_attn.v_proj": (width // heads * key_heads, width),
        "self_attn.o_proj": (width, width),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    shapes = {f"model.layers.{i}.{name}": block[name] for i in range(DEPTH) for name in block}
    shapes |= dict.fromkeys(["model.embed_tokens", "lm_head"], (vocabulary, width))
    shapes |= {"model.norm": (width,)}
    return config, {f"{name}.weight": shape for name, shape in shapes.items()}


def random_floats(shapes, dtype, deviation=WIDTH**-0.5):
    rng = np.random.default_rng(7)
    return {
        name: rng.normal(len(shape) == 1 and name.endswith("weight"), deviation, shape).astype(
            dtype
        )
        for name, shape in shapes.items()
    }


def words(fields, bits):
    """Each row as a bit stream, in int32."""
    stream = fields[..., None] >> np.arange(bits, dtype=np.uint8) & 1
    return np.packbits(stream.reshape(len(fields), -1), axis=1, bitorder="little").view(np.int32)


def gptq_tensors(plain, bits, rule):
    stored = words(plain["zeros"].T - (rule == "wrap"), bits)
    if rule.startswith("carry"):
        added = (
            [0x24924924, 0x92492492, 0x49249249] if rule == "carry3" else [2**32 // (2**bits - 1)]
        )
        stored = stored.view(np.uint32) - np.resize(np.uint32(added), stored.shape[1])
    tensors = {"qweight": words(plain["codes"], bits).T, "qzeros": stored.view(np.int32)}
    return tensors | {"scales": plain["scales"].T} | {"g_idx": plain["g_idx"]}


def awq_tensors(plain):
    def interleaved(fields):
        eights = fields.T.reshape(fields.shape[1], -1, 8)[..., [0, 2, 4, 6, 1, 3, 5, 7]]
        return words(eights.reshape(len(eights), -1), 4)

    codes, zeros = interleaved(plain["codes"]), interleaved(plain["zeros"])
    return {"qweight": codes, "qzeros": zeros, "scales": plain["scales"].T}


def compressed_tensors(plain, bits):
    return {
        "weight_packed": words(plain["codes"], bits),
        "weight_scale": plain["scales"],
        "weight_zero_point": words(plain["zeros"].T, bits).T,
        "weight_shape": np.array(plain["codes"].shape),
    }


def _tiled_words(codes):
    """16-bit codes [N, K / 8] as QuIP#'s int64 words."""
    n, columns = codes.shape
    tiles = codes.astype(np.uint64).reshape(n // 16, 8, 2, columns // 8, 4, 2)
    slots = tiles.transpose(0, 3, 1, 4, 5, 2).reshape(n, -1, 4)
    slot = np.arange(4, dtype=np.uint64)
    signs = sum((slots >> bit & 1) << 32 + 4 * bit + slot for bit in range(8))
    return (slots >> 8 << 8 * slot | signs).sum(axis=-1).view(np.int64)


def quip_tensors(weights):
    _, unpacked, params = weights.unpack()
    codes = unpacked["codes"].view(np.uint32)
    planes = [_tiled_words(codes & 0xFFFF)]
    if params["codebook"] == "E8P12RVQ3B":
        planes.append((codes >> 16).astype(np.uint8).view(np.int64))
    elif params["codebook"] == "E8P12RVQ4B":
        planes.append(_tiled_words(codes >> 16))
    number = {"E8P12": 7, "E8P12RVQ3B": 18, "E8P12RVQ4B": 17}[params["codebook"]]
    tensors = {"Qidxs": np.hstack(planes), "codebook_id": np.array(number), "SU": unpacked["SU"]}
    return tensors | {"SV": unpacked["SV"] / 2, "Wscale": np.array(2, np.float32)}


def config_group(bits, *targets):
    weights = {"type": "int", "num_bits": bits, "symmetric": False, "strategy": "group"}
    return {"targets": targets, "weights": weights | {"group_size": GROUP_SIZE}}


class Folder:
    """A float Llama to alter and save. `floats` follows what its quantized layers stand for."""

    def __init__(self, path, dtype=np.float16, **sizes):
        self.path = path
        self.config, shapes = llama(**sizes)
        self.config["torch_dtype"] = np.dtype(dtype).name
        self.tensors = random_floats(shapes, dtype)
        self.floats = dict(self.tensors)
        self.layers = [name.removesuffix(".weight") for name in shapes if "_proj" in name]
        self._rng = np.random.default_rng(11)

    @property
    def settings(self):
        return self.config["quantization_config"]

    def plain(self, layer, bits, group_size=GROUP_SIZE, act_order=False, least_zero=1):
        """Random codes for a layer, which from now on stands for them."""
        n, k = self.floats[f"{layer}.weight"].shape
        plain = plain_tensors(self._rng, n, k, bits, group_size)
        plain["scales"] /= 8
        plain["zeros"] = plain["zeros"].clip(least_zero)
        groups = np.arange(k, dtype=np.int32) // group_size
        plain["g_idx"] = self._rng.permutation(groups) if act_order else groups
        self.floats[f"{layer}.weight"] = decode(plain, bits, group_size)
        return plain

    def store(self, layer, tensors):
        self.tensors.pop(f"{layer}.weight", None)
        self.tensors |= {f"{layer}.{name}": tensor for name, tensor in tensors.items()}

    def gptq(self, bits=4, rule="wrap", act_order=False, **settings):
        for layer in self.layers:
            plain = self.plain(layer, bits, GROUP_SIZE, act_order, least_zero=int(rule == "wrap"))
            self.store(layer, gptq_tensors(plain, bits, rule))
        usual = {"quant_method": "gptq", "bits": bits, "group_size": GROUP_SIZE, "sym": False}
        self.config["quantization_config"] = usual | {"desc_act": act_order} | settings
        return self

    def awq(self):
        for layer in self.layers:
            self.store(layer, awq_tensors(self.plain(layer, 4)))
        usual = {"quant_method": "awq", "bits": 4, "group_size": GROUP_SIZE}
        self.config["quantization_config"] = usual | {"version": "gemm", "zero_point": True}
        return self

    def compressed(self, bits=4):
        for layer in self.layers:
            self.store(layer, compressed_tensors(self.plain(layer, bits), bits))
        self.config["quantization_config"] = {
            "quant_method": "compressed-tensors",
            "format": "pack-quantized",
            "config_groups": {"group_0": config_group(bits, "Linear")},
            "ignore": ["lm_head"],
        }
        return self

    def quip(self, ctx, codebook="E8P12", fused=False):
        """A fused layer has the factors 1, 2 and 4 for its parts."""
        stacks = {layer: [layer] for layer in self.layers}
        for block in (f"model.layers.{i}" for i in range(DEPTH if fused else 0)):
            for name, parts in {"self_attn.qkv": "q k v", "mlp.upgate": "up gate"}.items():
                parent = f"{block}.{name.partition('.')[0]}"
                members = [stacks.pop(f"{parent}.{part}_proj")[0] for part in parts.split()]
                stacks[f"{block}.{name}_proj"] = members
        for layer, members in stacks.items():
            matrices = [self.tensors.pop(f"{member}.weight") for member in members]
            weights = ctx.quantize(np.concatenate(matrices), codebook=codebook)
            factors = np.float32([1, 2, 4][: len(members)])
            extra = {"fuse_scales": factors} if len(members) > 1 else {}
            self.store(layer, quip_tensors(weights) | extra)
            pieces = np.split(
                weights.dequantize(), np.cumsum([len(m) for m in matrices[:-1]], dtype=int)
            )
            for member, piece, factor in zip(members, pieces, factors, strict=True):
                self.floats[f"{member}.weight"] = piece * factor
        self.layers = list(stacks)
        self.config["quip_params"] = {
            "codebook": codebook,
            "codebook_version": int(codebook != "E8P12RVQ3B"),
            "codesz": 8,
            "idx_dtype": "torch.int64",
            "lora_rank": 0,
            "model_version": 1,
            "rescale_WH": False,
            "resid_scale_override": -1,
        }
        return self

    def write_json(self, name, content):
        self.path.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(json.dumps(content, indent=2))

    def save(self, shards=1):
        """With several shards, the tensors of a layer are spread over them."""
        self.write_json("config.json", self.config)
        files = [f"model-{i + 1:05}-of-{shards:05}.safetensors" for i in range(shards)]
        places = {name: files[i % shards] for i, name in enumerate(self.tensors)}
        for file in files:
            names = [name for name in places if places[name] == file]
            content = {name: np.asarray(self.tensors[name], order="C") for name in names}
            save_file(content, self.path / (file if shards > 1 else "model.safetensors"))
        if shards > 1:
            self.write_json("model.safetensors.index.json", {"weight_map": places})
        return self.path


def load(path):
    return qkernels.load_checkpoint(path, open_context("cpu"))


def assert_holds(loaded, folder):
    """Every tensor of the model is there once, with its exact values."""
    expected = {
        name.removesuffix(".weight") if name not in folder.tensors else name: floats
        for name, floats in folder.floats.items()
    }
    assert loaded.keys() == expected.keys()
    for name, value in loaded.items():
        assert isinstance(value, np.ndarray if name in folder.tensors else qkernels.Weights)
        assert_array_equal(value if name in folder.tensors else value.dequantize(), expected[name])
