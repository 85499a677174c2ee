"""GPTQ, as AutoGPTQ, GPTQModel and transformers write it."""

import re
import warnings

import numpy as np

from .._errors import Error
from .files import Entry
from .layer import Format, Module, StoredLayer, describe
from .settings import Settings

_BITS = (2, 3, 4, 8)
_VERSIONS = {"gptq": 1, "gptq_v2": 2}
_FIRST_GPTQMODEL_WITHOUT_CARRY3 = 7


def version_of(settings: Settings, default: str = "gptq") -> int:
    return _VERSIONS[settings.choice(("checkpoint_format", "format"), _VERSIONS, default)]


class Gptq(Format):
    MARKER = "qweight"
    COMPANION = "qzeros"

    def __init__(self, settings: Settings) -> None:
        settings.choice("bits", _BITS)
        settings.choice("pack_dtype", ("int32", "torch.int32"), "int32")
        settings.choice("is_marlin_format", (False,), False)
        self._settings = settings
        self._version = version_of(settings)
        self._gptqmodel = _gptqmodel_release(settings)
        self._has_warned = False

    def layer(self, module: Module) -> StoredLayer:
        settings = self._settings_of(module.name)
        bits, group_size = settings.choice("bits", _BITS), settings.get("group_size", int, -1)
        words, n = module.take("qweight", rank=2).shape
        zeros = module.take("qzeros", rank=2)
        if zeros.dtype != "int32" or zeros.shape[1] * 32 != n * bits:
            raise Error(
                f"{zeros.name} is {zeros.dtype} {zeros.shape}, but must be int32 and hold "
                f"{n} zero points of {bits} bits in each row, as {settings.place} says"
            )
        module.take("scales")
        module.take_any("g_idx")
        act_order = settings.get("desc_act", bool, False)
        if act_order and zeros.shape[0] > 1 and not settings.get("static_groups", bool, False):
            module.take("g_idx")
        if self._version == 1 and self._gptqmodel is None:
            self._warn_of_lost_zeros(zeros, bits)

        k = words * 32 // bits
        symmetric = settings.get("sym", bool, True)
        scheme = f"GPTQ v{self._version}, {describe(bits, group_size, symmetric, act_order)}"
        rule = self._zero_rule(bits)
        return module.layer(
            (n, k), scheme, "gptq", bits=bits, group_size=group_size, zero_rule=rule
        )

    def _settings_of(self, layer: str) -> Settings:
        """The first override that matches applies. Those with "-:" name layers left in float."""
        overrides = self._settings.section("dynamic")
        for key in overrides.values:
            if not key.startswith("-:") and overrides.matches(key.removeprefix("+:"), layer):
                return self._settings.overridden_by(overrides.section(key))
        return self._settings

    def _zero_rule(self, bits: int) -> str:
        if self._version == 2:
            return "none"
        if self._gptqmodel is None:
            return "wrap"
        if bits != 3:
            return "carry"
        return "carry3" if self._gptqmodel < _FIRST_GPTQMODEL_WITHOUT_CARRY3 else "wrap"

    def _warn_of_lost_zeros(self, zeros: Entry, bits: int) -> None:
        if self._has_warned:
            return
        stream = np.unpackbits(zeros.read().view(np.uint8), bitorder="little")
        if stream.reshape(-1, bits).all(axis=1).any():
            self._has_warned = True
            warnings.warn(
                f"{zeros.name} holds a zero point of 0 in GPTQ v1 form. AutoGPTQ overwrites the "
                "neighbours of such a value when it saves, so some weights may be wrong",
                stacklevel=1,
            )


def _gptqmodel_release(settings: Settings) -> int | None:
    """The major version of GPTQModel, if that wrote the folder."""
    for writer in settings.section("meta").texts("quantizer"):
        if match := re.match(r"gptqmodel:v?([0-9]{1,9})", writer, re.IGNORECASE):
            return int(match[1])
    return None
