"""What vLLM asks of a quantization method. Only a worker that builds a layer loads the library."""

from typing import TYPE_CHECKING, Any, Self

import torch
import vllm
from vllm.logger import init_logger
from vllm.model_executor.layers.quantization import register_quantization_config
from vllm.model_executor.layers.quantization.base_config import QuantizationConfig

if TYPE_CHECKING:
    from ._folder import Folder

NAME = "qkernels"
TESTED_VERSION = (0, 35)


@register_quantization_config(NAME)
class Config(QuantizationConfig):  # type: ignore[misc]
    def __init__(self) -> None:
        _check_version()
        super().__init__()
        self._place: tuple[str, str | None] = "", None
        self._mappers: list[Any] = []
        self._folder: Folder | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_folder": None}

    @classmethod
    def override_quantization_method(
        cls, hf_quant_cfg: object, user_quant: str | None, *_: Any, **__: Any
    ) -> str | None:
        return NAME if user_quant == NAME else None

    @classmethod
    def from_config(cls, config: object) -> Self:
        """The library reads the folder's settings itself, since they may lie in several files."""
        return cls()

    @staticmethod
    def get_config_filenames() -> list[str]:
        return []

    def get_name(self) -> str:
        return NAME

    def get_supported_act_dtypes(self) -> list[torch.dtype]:
        return [torch.float16, torch.bfloat16, torch.float32]

    @classmethod
    def get_min_capability(cls) -> int:
        return 80

    def maybe_update_config(
        self, model_name: str, hf_config: object = None, revision: str | None = None
    ) -> None:
        self._place = model_name, revision

    def apply_vllm_mapper(self, hf_to_vllm_mapper: Any) -> None:
        self._mappers.append(hf_to_vllm_mapper)
        if self._folder:
            self._folder.rename(hf_to_vllm_mapper)

    def get_checkpoint_weight_mapper(self) -> Any:
        """vLLM's own would drop each g_idx."""
        return self._opened().weight_mapper()

    def get_quant_method(self, layer: torch.nn.Module, prefix: str) -> Any:
        try:
            from ._methods import method_for
        except ImportError as error:
            if (error.name or "").startswith("vllm"):
                raise _unsupported(str(error)) from error
            raise
        return method_for(self, self._opened(), layer, prefix)

    def _opened(self) -> "Folder":
        if self._folder is None:
            from ._folder import Folder

            self._folder = Folder(*self._place)
            for mapper in self._mappers:
                self._folder.rename(mapper)
        return self._folder


def _check_version() -> None:
    version = vllm.__version_tuple__[:2]
    if version < TESTED_VERSION:
        raise _unsupported("it is too old")
    if version > TESTED_VERSION:
        init_logger("vllm.qkernels").warning_once(
            "qkernels has been tested with vLLM %d.%d only", *TESTED_VERSION
        )


def _unsupported(reason: str) -> RuntimeError:
    return RuntimeError(
        f"qkernels cannot work with vLLM {vllm.__version__} ({reason}); "
        f"install vllm=={'.'.join(map(str, TESTED_VERSION))}.*"
    )
