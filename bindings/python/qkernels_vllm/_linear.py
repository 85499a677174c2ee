"""Linear layers, heads and token tables."""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor, nn
from vllm.model_executor.layers.linear import LinearMethodBase, QKVParallelLinear
from vllm.model_executor.layers.vocab_parallel_embedding import VocabParallelEmbedding

from qkernels import Error, Part, StoredLayer
from qkernels._checkpoint.layer import naming
from qkernels.torch import context
from qkernels.torch._blocks import adopt, pack
from qkernels.torch._fused_matmul import fused_matmul

from ._folder import Folder
from ._loading import Loading

_Rows = tuple[str, range]  # of a source


class QkernelsLinearMethod(Loading, LinearMethodBase):  # type: ignore[misc]
    """Its sources share one block if they can, and otherwise have one each."""

    def __init__(self, folder: Folder, sources: Sequence[str], layer: nn.Module) -> None:
        self._start(folder, sources, layer)
        self._widths: list[int] = []

    def create_weights(
        self,
        layer: Any,
        input_size_per_partition: int,
        output_partition_sizes: list[int],
        input_size: int,
        output_size: int,
        params_dtype: torch.dtype,
        weight_loader: Callable[..., None],
        **_: Any,
    ) -> None:
        self._dtype = params_dtype
        first = layer.tp_rank * input_size_per_partition % input_size
        self._columns = range(first, first + input_size_per_partition)
        self._find_rows = partial(self._ask_for_rows, weight_loader, sum(output_partition_sizes))
        self._shard_ids: dict[str, Any] = {}
        shapes = {source: self._folder.layers[source].shape for source in self._sources}
        n = _rows_of(layer)
        if {k for _, k in shapes.values()} != {input_size} or sum(
            n for n, _ in shapes.values()
        ) != n:
            found = ", ".join(f"{source} has shape {shape}" for source, shape in shapes.items())
            raise Error(f"{found}, but config.json implies {n, input_size} in all")
        self._add_receivers(layer, "", self._sources, partial(self._load, layer))

    def apply(self, layer: nn.Module, x: Tensor, bias: Tensor | None = None) -> Tensor:
        biases = [None] * len(self._widths) if bias is None else bias.split(self._widths)  # type: ignore[no-untyped-call]
        results = [
            fused_matmul(x, getattr(layer, f"block_{index}"), biases[index], width, **self._options)
            for index, width in enumerate(self._widths)
        ]
        return results[0] if len(results) == 1 else torch.cat(results, -1)

    def embedding(self, layer: Any, ids: Tensor) -> Any:
        return torch.ops.qkernels.gather_rows(ids, layer.block_0, len(self._columns), self._dtype)

    def tie_weights(self, layer: nn.Module, embed_tokens: nn.Module) -> nn.Module:
        """A head that the folder has is its own, whatever the config says."""
        return layer

    def _load(self, layer: Any, role: str, tensor: Tensor, shard_id: Any = None) -> None:
        source = self._source_of(layer, shard_id)
        self._shard_ids[source] = shard_id
        self._receive(layer, source, role, tensor)

    def _source_of(self, layer: Any, shard_id: Any) -> str:
        if len(self._sources) == 1:
            return self._sources[0]
        if isinstance(shard_id, str):
            return self._sources[int(layer.shard_ids.index(shard_id))]
        # One source may fill several shards.
        row = sum(layer.output_sizes[: shard_id[0] if isinstance(shard_id, tuple) else shard_id])
        ends = accumulate(self._folder.layers[source].shape[0] for source in self._sources)
        return self._sources[bisect_right(list(ends), row)]

    def _ask_for_rows(self, weight_loader: Callable[..., None], n: int, layer: Any) -> list[_Rows]:
        """Has vLLM shard the numbers of the rows, as it would a bias. 0 is padding."""
        numbers: Any = nn.Parameter(torch.zeros(n, dtype=torch.int64, device="cpu"), False)
        numbers.output_dim = 0
        for index, source in enumerate(self._sources):
            usual = layer.shard_ids[index] if len(self._sources) > 1 else None
            shard_id = self._shard_ids.get(source, usual)
            rows = torch.arange(self._folder.layers[source].shape[0], device="cpu")
            weight_loader(numbers, (index + 1 << 32) + rows, *[shard_id] * (shard_id is not None))
        cuts = [0, *((numbers.diff() != 1).nonzero().flatten() + 1).tolist(), n]
        runs = []
        for start, stop in pairwise(cuts):
            index, row = divmod(int(numbers[start]), 1 << 32)
            # vLLM drops what a padded vocabulary gives, so any row will do.
            runs.append((self._sources[max(index - 1, 0)], range(row, row + stop - start)))
        return runs

    def _pack(self, layer: nn.Module, stored: Mapping[str, StoredLayer]) -> None:
        runs = self._find_rows(layer)
        tensors = {source: stored[source].read() for source in self._sources}
        parts = [Part(tensors[source], rows, self._columns) for source, rows in runs]
        layers = [stored[source] for source, _ in runs]
        is_joined = len(self._widths) == 1 if self._widths else self._can_join(layers, parts)
        if is_joined and not self._can_join(layers, parts):
            raise Error(
                f"{', '.join(self._sources)} no longer have one format and activation order"
            )
        groups = [parts] if is_joined else [[part] for part in parts]
        for index, group in enumerate(groups):
            with naming(layers[index].name):
                self._put(layer, f"block_{index}", layers[index], group)
        self._widths = [sum(len(part.rows or ()) for part in group) for group in groups]

    def _can_join(self, layers: Sequence[StoredLayer], parts: Sequence[Part]) -> bool:
        if len(self._sources) == 1:
            return True
        layout, params = layers[0].layout, layers[0].params
        if any((one.layout, one.params) != (layout, params) for one in layers):
            return False
        try:
            context(self._device).plan_pack(layout, parts, **params)
        except Error:  # if a part is at fault, packing it alone says so
            return False
        return True

    def _put(self, layer: nn.Module, name: str, like: StoredLayer, parts: list[Part]) -> None:
        if (old := getattr(layer, name, None)) is None:
            block = pack(self._device, like.layout, parts, like.params)
            layer.register_parameter(name, nn.Parameter(block, requires_grad=False))
        else:
            adopt(context(self._device).pack_weights(like.layout, parts, **like.params), old)


def _rows_of(layer: Any) -> int:
    """Before vLLM pads the vocabulary, or repeats key heads for more ranks than there are."""
    if isinstance(layer, VocabParallelEmbedding):
        return int(layer.org_vocab_size)
    if isinstance(layer, QKVParallelLinear):
        query, *others = layer.output_sizes
        return int(query + sum(others) // layer.num_kv_head_replicas)
    return int(layer.output_size)


class TiedHeadMethod(LinearMethodBase):  # type: ignore[misc]
    """For a head that the folder lacks, beside a quantized token table."""

    _table: Any = None

    def create_weights(self, *_: Any, **__: Any) -> None: ...

    def tie_weights(self, layer: nn.Module, embed_tokens: nn.Module) -> nn.Module:
        self._table = embed_tokens
        return layer

    def apply(self, layer: nn.Module, x: Tensor, bias: Tensor | None = None) -> Any:
        if self._table is None:
            raise Error("the folder has no head, and this model does not tie it to the token table")
        return self._table.quant_method.apply(self._table, x, bias)
