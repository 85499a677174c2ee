"""AWQ, in its "gemm" version."""

from .layer import Format, Module, StoredLayer, describe
from .settings import Settings

_BITS = 4


class Awq(Format):
    MARKER = "qweight"
    COMPANION = "qzeros"

    def __init__(self, settings: Settings) -> None:
        settings.choice(("bits", "w_bit"), (_BITS,))
        settings.choice(("version", "checkpoint_format", "format"), ("gemm",), "gemm")
        settings.choice("zero_point", (True,), True)

    def layer(self, module: Module) -> StoredLayer:
        k, words = module.take("qweight", rank=2).shape
        groups, _ = module.take("scales", rank=2).shape
        module.take("qzeros")
        scheme = f"AWQ, {describe(_BITS, k // groups, symmetric=False)}"
        return module.layer((words * 32 // _BITS, k), scheme, "awq")
