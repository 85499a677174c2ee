"""qkernels as a quantizer of transformers, whose loader hands it the layers one at a time."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig
from transformers.core_model_loading import ConversionOps
from transformers.integrations.accelerate import get_device
from transformers.quantizers import HfQuantizer, register_quantization_config, register_quantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from .._checkpoint.layer import naming
from .._errors import Error, Status
from ._experts import Experts
from ._folder_config import config_for
from ._matrix import QuantizedMatrix
from ._module import QuantizedModule, is_offloaded
from ._quantize import (
    Recipe,
    dequantize,
    float_layers,
    heads_of,
    replace,
    transformers_models,
    untie,
)
from ._stacks import stacks_of

METHOD = "qkernels"


@dataclass(frozen=True)
class Source:
    """`make` takes a float layer and the tensor that was loaded for its weight."""

    bytes_per_weight: float
    make: Callable[[Any, Tensor], QuantizedModule]


@register_quantization_config(METHOD)
class Config(QuantizationConfigMixin):  # type: ignore[misc]
    """As the `quantization_config` of transformers' from_pretrained, quantizes while it loads.

    The arguments are those of `quantize`.
    """

    def __init__(
        self,
        bits: int | None = None,
        group_size: int | None = None,
        symmetric: bool | None = None,
        *,
        head_bits: int | None = 8,
        codebook: str | None = None,
        format: str | None = None,
        x_precision: str | None = None,
        ignore: str | Iterable[str] = (),
    ) -> None:
        self.quant_method = METHOD
        self.bits, self.group_size, self.symmetric = bits, group_size, symmetric
        self.head_bits, self.codebook, self.format = head_bits, codebook, format
        self.x_precision = x_precision
        self.ignore = [ignore] if isinstance(ignore, str) else list(ignore)

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        arguments = {name: value for name, value in config_dict.items() if name != "quant_method"}
        return super().from_dict(arguments, *args, **kwargs)

    def _sources(self, model: Any) -> dict[str, Source]:
        recipe = Recipe(*(getattr(self, field.name) for field in fields(Recipe)))
        group_size = 32 if self.group_size is None else self.group_size
        heads = heads_of(model)

        def make(name: str, module: nn.Module, weight: Tensor) -> QuantizedModule:
            if not stacks_of(module):  # which have theirs by now
                module._parameters["weight"] = nn.Parameter(weight, False)
            with naming(name):
                return recipe.apply(module, name in heads)

        for_groups = 3 / group_size if group_size > 0 else 0  # a scale and a zero point
        return {
            name: Source(recipe.bits_of(name in heads) / 8 + for_groups, partial(make, name))
            for name in float_layers(model, self.ignore, self.codebook)
        }


@register_quantizer(METHOD)
class Quantizer(HfQuantizer):  # type: ignore[misc]
    is_trainable = True
    is_qat_trainable = True  # lets Trainer train the parameters that are floats, without peft
    is_compileable = True
    _loader: "_Loader | None" = None  # while the model loads

    def is_serializable(self) -> bool:
        return True

    def validate_environment(self, device_map: Any = None, **_: Any) -> None:
        """It is called again once "auto" has become a map."""
        if self.pre_quantized:
            raise Error("this folder is quantized; load it with qkernels.torch.from_pretrained")
        self._device_map = device_map

    def _process_model_before_weight_loading(self, model: Any, **_: Any) -> None:
        self._loader = _Loader(self, model)

    def param_element_size(self, model: Any, param_name: str, param: Tensor) -> float:
        source = self._loader and self._loader.sources.get(param_name)
        return source.bytes_per_weight if source else param.element_size()

    def param_needs_quantization(self, model: Any, param_name: str, **_: Any) -> bool:
        return self._loader is not None and param_name in self._loader.sources

    def get_quantize_ops(self) -> Any:
        return self._loader

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> Any:
        loader, self._loader = self._loader, None  # an adapter may be loaded next
        assert loader
        loader.finish(model)
        del model.is_quantized  # it would only forbid half() and float(), which these layers follow
        enrol(model)
        return model

    def get_state_dict_and_metadata(self, model: Any) -> tuple[None, dict[str, str]]:
        for name, module in model.named_modules():
            is_empty = isinstance(module, QuantizedModule) and not module._has_values()
            if is_empty and not is_offloaded(module):
                raise Error(f"{name} has no weights, so the model cannot be saved")
        _describe(model, rehearse=True)  # layers may have been replaced or loaded since
        return None, {}

    def dequantize(self, model: Any, dtype: torch.dtype | None = None) -> Any:
        return dequantize(model) if dtype is None else dequantize(model).to(dtype)

    def offloads(self, name: str) -> bool:
        """accelerate computes on the CPU only if the map has no GPU."""
        places = set((self._device_map or {}).values())
        place = get_device(self._device_map, name) if places else "cpu"
        return bool(place == "disk" or (place == "cpu" and places - {"cpu", "disk"}))


class _Loader(ConversionOps):  # type: ignore[misc]
    """Replaces a layer when transformers has its weight in hand."""

    def __init__(self, quantizer: Quantizer, model: Any) -> None:
        self._quantizer = quantizer
        sources = quantizer.quantization_config._sources(model)
        self.sources = {
            f"{name}.{parameter}": source
            for name, source in sources.items()
            for parameter in _replaced_parameters(model.get_submodule(name))
        }
        # These have their floats only once transformers has tied them.
        tied = {name for pair in model.all_tied_weights_keys.items() for name in pair}
        self._tied = {name: self.sources.pop(name) for name in tied & self.sources.keys()}
        # With a quantizer, transformers checks no shapes.
        self._shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
        self._buffers: dict[QuantizedModule, Tensor] = {}
        self._failure: Error | None = None

    def convert(
        self, tensors: dict[str, Any], model: Any, missing_keys: set[str], **_: Any
    ) -> dict[str, Any]:
        results = {}
        for key, value in tensors.items():  # several, if transformers has split a stored matrix
            weight = value[0] if isinstance(value, list) else value
            if key not in self.sources:
                results[key] = weight
            elif not self._failure:
                try:
                    results |= self._replace(model, key, weight)
                    missing_keys.discard(key)
                except Error as error:  # transformers would only log it, and raise its own
                    self._failure = error
        return results

    def _replace(self, model: Any, key: str, weight: Tensor) -> dict[str, Tensor]:
        """Returns the entries that transformers is to offload."""
        name, _, parameter = key.rpartition(".")
        if weight.numel():  # a stored layer sends an empty one
            require_shape(key, weight.shape, self._shapes[key])
        module = model.get_submodule(name)
        if parameter != "weight":  # experts, which have several
            if self._quantizer.offloads(key):
                raise Error(f"{name} cannot be offloaded, as no experts can", Status.UNSUPPORTED)
            if not weight.numel():  # a view of no memory, with the stack's shape
                weight = weight.new_empty(()).expand(self._shapes[key])
            stack = module._parameters[parameter] = nn.Parameter(weight, False)
            # After a failure, transformers would try to fill it before `finish` can raise.
            vars(stack)["_is_hf_initialized"] = True
            if any(each.is_meta for each in module.parameters()):
                return {}
        layer = self.sources[key].make(module, weight)
        model.set_submodule(name, layer)
        if isinstance(layer, QuantizedMatrix):
            layer._make_compact()
        elif isinstance(layer, Experts):  # Qwen3-Omni's block is about to initialize the stacks
            vars(layer).update(dict.fromkeys(layer._stacks.names, torch.empty(0, device="meta")))
        if not self._quantizer.offloads(key):
            # transformers is about to allocate afresh each buffer that no folder holds.
            self._buffers[layer], layer._bytes = layer._buffer(), None
            return {}
        state, layer._awaits_offloading = layer._state(), True
        layer._set_loose({entry: tensor.to("meta") for entry, tensor in state.items()})
        return {f"{name}.{entry}": tensor for entry, tensor in state.items()}

    def finish(self, model: Any) -> None:
        if self._failure:
            raise self._failure
        body = {key.rpartition(".")[0] for key in self.sources} - heads_of(model)
        if body and not any(isinstance(model.get_submodule(n), QuantizedModule) for n in body):
            raise Error(
                f"the folder has no floats for {min(body)} or any layer like it; "
                "if it is quantized, load it with qkernels.torch.from_pretrained"
            )
        for name, tensor in model.state_dict().items():
            require_shape(name, tensor.shape, self._shapes.get(name, tensor.shape))
        for layer, buffer in self._buffers.items():
            layer._take(buffer)
            for name in layer._stacks.names if isinstance(layer, Experts) else ():
                del vars(layer)[name]
        heads = {}
        for key, source in self._tied.items():
            name = key.removesuffix(".weight")
            if not is_offloaded(module := model.get_submodule(name)):
                heads[name] = source.make(module, module.weight)
        replace(model, heads)
        for module in model.modules():
            if isinstance(module, QuantizedModule):
                vars(module).pop("_awaits_offloading", None)
                for entry in module._loose().values():
                    entry.requires_grad = False


def _replaced_parameters(module: nn.Module) -> Iterable[str]:
    return stacks.parameter_shapes() if (stacks := stacks_of(module)) else ["weight"]


def require_shape(name: str, shape: tuple[int, ...], wanted: tuple[int, ...]) -> None:
    if shape != wanted:
        raise Error(f"{name} has shape {tuple(shape)}, but config.json implies {tuple(wanted)}")


def enrol(root: nn.Module) -> None:
    """Makes save_pretrained right for each transformers model in `root`, as it now is."""
    inner: set[nn.Module] = set()
    for model in transformers_models(root).values():
        is_quantized = any(isinstance(module, QuantizedModule) for module in model.modules())
        ours = isinstance(getattr(model, "hf_quantizer", None), Quantizer)
        if not is_quantized and not ours:
            continue
        if model not in inner:
            inner.update(model.modules())
            if model.base_model is not model:  # a body's config is also that of a model around it
                _give_own_config(model, root)
            _describe(model)
        if not is_quantized:
            for name in ("hf_quantizer", "quantization_method"):
                vars(model).pop(name, None)
        elif not ours:
            model.hf_quantizer = Quantizer(Config(), pre_quantized=False)


def prepare_to_save(model: Any, state: dict[str, Tensor] | None) -> dict[str, Tensor] | None:
    """Enrols layers that were put in by hand. A state from before that gets the folder's form."""
    modules = model.named_modules(remove_duplicate=False)
    layers = {name: module for name, module in modules if isinstance(module, QuantizedMatrix)}
    untie(model, layers)
    if isinstance(getattr(model, "hf_quantizer", None), Quantizer):
        _describe(model)
    else:
        enrol(model)
    if state is None:
        return None
    state = dict(state)
    for name, layer in layers.items():
        if layer._is_compact and f"{name}.codes" in state:
            keys = {entry: f"{name}.{entry}" for entry in layer._ENTRIES}
            plain = {entry: state.pop(key) for entry, key in keys.items() if key in state}
            state |= {keys[entry]: value for entry, value in layer._compacted(plain).items()}
    return state


def _give_own_config(model: Any, root: nn.Module) -> None:
    """Other models may have been made from the same object."""
    copies: dict[int, Any] = {}
    copy.deepcopy(model.config, copies)
    for module in root.modules():
        for name, value in vars(module).items():
            if isinstance(value, PreTrainedConfig):
                vars(module)[name] = copies.get(id(value), value)


def _describe(model: Any, rehearse: bool = False) -> None:
    layers = [module for module in model.modules() if isinstance(module, QuantizedModule)]
    for layer in layers:
        if isinstance(layer, QuantizedMatrix):
            layer._make_compact()
    if "_tied_weights_keys" in vars(model) and not model.all_tied_weights_keys:
        for config in (model.config, model.config.get_text_config(decoder=True)):
            if hasattr(config, "tie_word_embeddings"):
                config.tie_word_embeddings = False
    if layers:
        model.config.quantization_config = config_for(model, rehearse)
    else:
        vars(model.config).pop("quantization_config", None)
