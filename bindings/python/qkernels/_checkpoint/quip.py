"""QuIP#: layers of lattice codes between two Hadamard transforms."""

from typing import Any

from .layer import Format, Module, StoredLayer
from .settings import Settings

_VERSIONS = {"E8P12": 1, "E8P12RVQ3B": 0, "E8P12RVQ4B": 1}


class Quip(Format):
    MARKER = "Qidxs"
    COMPANION = "SU"

    def __init__(self, settings: Settings, model: Settings) -> None:
        self._codebook = settings.choice("codebook", _VERSIONS)
        settings.choice("codebook_version", (_VERSIONS[self._codebook],), 0)
        settings.choice("model_version", (1,), 1)
        settings.choice("codesz", (8,), 8)
        settings.choice("idx_dtype", ("torch.int64",), "torch.int64")
        settings.choice("lora_rank", (0,), 0)
        self._settings = settings
        self._model = model

    def layer(self, module: Module) -> StoredLayer:
        n, _ = module.take("Qidxs", rank=2).shape
        (k,) = module.take("SU", rank=1).shape
        module.take("SV")
        module.take("Wscale")
        module.take_any("codebook_id")
        if self._settings.get("rescale_WH", bool, False):
            module.take("scaleWH")
        params: dict[str, Any] = {"codebook": self._codebook}
        if (override := self._settings.get("resid_scale_override", float, -1.0)) > 0:
            params["resid_scale_override"] = override
        if "fuse_scales" in module:
            module.take("fuse_scales")
            params["fuse_sizes"] = tuple(fused_parts(module.name, self._model).values())
        return module.layer((n, k), f"QuIP#, {self._codebook}", "quip", **params)


def fused_parts(layer: str, model: Settings) -> dict[str, int]:
    """The modules that a fused layer stands for, in order, with the rows of each; else none."""
    if layer.endswith(".upgate_proj"):
        return dict.fromkeys(["up_proj", "gate_proj"], model.get("intermediate_size", int))
    if not layer.endswith(".qkv_proj"):
        return {}
    heads = model.get("num_attention_heads", int)
    head_size = model.get("head_dim", int, model.get("hidden_size", int) // max(heads, 1))
    shared = model.get("num_key_value_heads", int, heads) * head_size
    return {"q_proj": heads * head_size, "k_proj": shared, "v_proj": shared}
