"""A device, and the ways to make weights and embedding tables on it."""

from collections.abc import Sequence
from ctypes import c_int64, pointer
from numbers import Real
from typing import Any

from . import _abi
from ._arrays.dtypes import DTypeLike, float_type
from ._arrays.streams import Stream, choose_stream, current_streams
from ._arrays.view import HOST, Array, location_name
from ._bags import Pooling, pool
from ._device import Device
from ._embedding import EmbeddingTable, attach_table, quantize_table
from ._errors import Error, integer
from ._experts.making import MakesExperts
from ._format import Format, PackPlan, Sizes, from_struct, to_struct
from ._hadamard import hadamard
from ._layouts import CODEBOOKS, FORMATS, GGML_TYPES, Preset, choice, make_request
from ._library import check, library
from ._parts import Part, Sources, Tensors, as_parts
from ._weights import Weights


def _spin_field(microseconds: int | None) -> int:
    if microseconds is None:
        return 0
    if integer(microseconds, "spin_microseconds") < 0:
        raise Error(f"spin_microseconds is {microseconds}, but must not be negative")
    return microseconds or _abi.NO_SPIN


class Context(MakesExperts):
    """A device: "cpu", "cuda:0", or None for the GPU if there is one.

    `threads` is for the CPU, where 0 means one for each CPU that the process may use. They stay
    awake for `spin_microseconds` after their work, by default 200. With `parallel_for`, the address
    of a C function of type qk_parallel_for, they are that function's threads.

    Without `dependent_launch`, no GPU kernel starts before the one ahead of it has finished. From
    `cublas_min_m` rows upward, a GPU dequantizes and calls cuBLAS; 0 means never. With
    `batch_invariant`, the bits of a row of a product depend on neither the number of rows nor the
    others' values. Any number of threads may share a context and its weights.
    """

    def __init__(
        self,
        device: str | None = None,
        *,
        threads: int = 0,
        spin_microseconds: int | None = None,
        parallel_for: int | None = None,
        dependent_launch: bool = True,
        cublas_min_m: int = 0,
        batch_invariant: bool = False,
    ) -> None:
        flags = 0 if dependent_launch else _abi.CONTEXT_NO_DEPENDENT_LAUNCH
        flags |= _abi.CONTEXT_BATCH_INVARIANT if batch_invariant else 0
        options = _abi.ContextOptions(
            cpu_threads=integer(threads, "threads", bits=32),
            flags=flags,
            cublas_min_m=integer(cublas_min_m, "cublas_min_m"),
            cpu_spin_microseconds=_spin_field(spin_microseconds),
            cpu_parallel_for=None
            if parallel_for is None
            else integer(parallel_for, "parallel_for"),
        )
        self._device = Device(device, options)

    @property
    def device(self) -> str:
        """Either "cpu" or "cuda:N"."""
        return location_name(self._device.location)

    @property
    def device_name(self) -> str:
        """The device's name, for people to read."""
        return self._device.name

    @property
    def processors(self) -> int:
        """The multiprocessors of a GPU, or the threads of a CPU context."""
        return self._device.processors

    def __repr__(self) -> str:
        return f"<qkernels.Context on {self.device} ({self.device_name})>"

    def pack_weights(
        self,
        layout: str,
        tensors: Tensors | Part | Sequence[Tensors | Part],
        *,
        gated: bool = False,
        block: Array | None = None,
        early_reads: bool = False,
        format: Format | None = None,
        stream: Stream | None = None,
        **params: Any,
    ) -> Weights:
        """Packs quantized tensors as they are, and returns when that is complete.

        `tensors` is a dict of the layout's arrays, a Part of such a matrix, or a list of either to
        stack by rows. docs/layouts.md lists each layout's tensors and params. A `block` is used
        in place, as by `attach`, which also explains `early_reads`; by default the library has one.
        With a `format`, the weights get just that one, or are refused.

        With `gated`, the rows are an MLP's gate and then its up projection, as two parts or one.
        `matmul` joins the two by an activation.
        """
        args, sources = self._pack_args(layout, tensors, params, format, stream, block)
        args.flags = _weights_flags(gated)
        function = library.qk_pack_weights
        return Weights._made_by(function, self._device, args, block, early_reads, sources.stream)

    def plan_pack(
        self,
        layout: str,
        tensors: Tensors | Part | Sequence[Tensors | Part],
        *,
        gated: bool = False,
        format: Format | None = None,
        stream: Stream | None = None,
        **params: Any,
    ) -> PackPlan:
        """What `pack_weights` would make, so that the caller can allocate exactly its block."""
        args, sources = self._pack_args(layout, tensors, params, format, stream, None)
        args.flags = _weights_flags(gated)
        context, form, size = self._device.context.address, _abi.WeightsFormat(), c_int64()
        check(library.qk_plan_pack(context, args, sources.stream, form, size))
        return PackPlan(from_struct(form), size.value)

    def quantize(
        self,
        weight: Array,
        bits: int | None = None,
        group_size: int | None = None,
        symmetric: bool = True,
        *,
        gated: bool = False,
        format: str | None = None,
        largest_weight: float | None = None,
        codebook: str | None = None,
        seed: int = 0,
        scale_dtype: DTypeLike | None = None,
        block: Array | None = None,
        early_reads: bool = False,
        stream: Stream | None = None,
    ) -> Weights:
        """Rounds a float matrix [N, K] to the nearest codes, and packs them as `pack_weights` does.

        By default codes have 4 bits and groups 128 columns; a `group_size` of -1 gives each row one
        scale. Unless `symmetric`, each group also has a zero point. Scales have the type of
        `weight` by default. With `gated`, it is an MLP's gate and then its up projection.

        A `format` gives other codes than integers: "fp8", by default per channel; "mxfp4"; "nvfp4";
        or "nf4", by default in groups of 64. NVFP4's global scale is chosen for weights up to
        `largest_weight`, which is by default that of this matrix.

        With a `codebook` in place of all those, the result is a whole QuIP# layer whose random
        signs come from `seed`. N and K must be lengths that `hadamard` takes.
        """
        if not isinstance(largest_weight, Real | None):
            raise Error(f"largest_weight is {largest_weight!r}, but must be a number")
        if not 0 <= integer(seed, "seed") < 2**32:
            raise Error(f"seed is {seed}, but must be from 0 to {2**32 - 1}")
        chosen = choose_stream(stream, weight, block)
        sources = Sources(self._device, chosen)
        args = _abi.QuantizeArgs(
            **code_fields(bits, group_size, codebook, format, scale_dtype),
            largest_weight=largest_weight or 0,
            weight=pointer(sources.tensor(weight, "weight")),
            seed=seed,
            asymmetric=not symmetric,
            flags=_weights_flags(gated),
        )
        function = library.qk_quantize_weights
        return Weights._made_by(function, self._device, args, block, early_reads, chosen)

    def attach(
        self,
        block: Array,
        *,
        in_place: bool | None = None,
        early_reads: bool = False,
        format: Format | None = None,
        stream: Stream | None = None,
    ) -> Weights:
        """Weights on a block that `Weights.copy_block` or packing has filled.

        Unless `in_place` says otherwise, an array on the host is copied, and one on a GPU is used
        in place, for which it must be contiguous and aligned to 256 bytes. `early_reads` is faster:
        it promises that no work which writes the block is ever still running when a product on it
        is enqueued or replayed.

        With the block's `format`, which is taken on trust, attaching in place neither reads nor
        waits, and works during a graph capture.
        """
        return Weights._on_block(self._device, block, in_place, early_reads, format, stream)

    def query_sizes(
        self,
        shape: tuple[int, int],
        bits: int | None = None,
        group_size: int | None = None,
        symmetric: bool = True,
        *,
        gated: bool = False,
        format: str | None = None,
        codebook: str | None = None,
        has_transforms: bool = True,
        ggml_type: str | None = None,
        scale_dtype: DTypeLike | None = None,
        offset_dtype: DTypeLike | None = None,
        groups: int | None = None,
        max_m: int = 1,
    ) -> Sizes:
        """Bounds for any weights of this form, and for their products of up to `max_m` rows.

        For a g_idx, or a shard that begins inside a group, give the number of `groups`; then
        `group_size` is ignored. A `codebook` means a whole layer, or without `has_transforms` a
        bare matrix. A `ggml_type` needs only the shape. The defaults are those of `quantize`, but
        for float32 scales.
        """
        if not isinstance(shape, Sequence) or len(shape) != 2:
            raise Error(f"shape is {shape!r}, but must be (N, K)")
        fields = code_fields(bits, group_size, codebook, format, scale_dtype, _abi.FLOAT32)
        form = _abi.WeightsFormat(
            **fields | ({} if groups is None else {"group_size": 0}),
            has_row_factors=fields["scale_type"] == _abi.FLOAT8_E4M3,
            has_transforms=codebook is not None and bool(has_transforms),
            flags=_weights_flags(gated),
            ggml_type=0 if ggml_type is None else choice(ggml_type, "ggml_type", GGML_TYPES),
            n=integer(shape[0], "N"),
            k=integer(shape[1], "K"),
            groups=0 if groups is None else integer(groups, "groups"),
            zero_type=0 if symmetric else _abi.UINT8,
            offset_type=0 if offset_dtype is None else float_type(offset_dtype, "offset_dtype"),
        )
        context, sizes = self._device.context.address, _abi.Sizes()
        check(library.qk_query_sizes(context, form, integer(max_m, "max_m"), sizes))
        return Sizes(sizes.block_size, sizes.workspace_size, sizes.alignment)

    def hadamard(
        self,
        x: Array,
        transpose: bool = False,
        *,
        out: Array | None = None,
        stream: Stream | None = None,
    ) -> Array:
        """QuIP#'s orthogonal transform U of each row of x [..., L]; `transpose` undoes it.

        L is a power of two times 1, 12, 20, 28, 36, 52, 60, 108, 116, 124, 140, 156 or 172. The
        result is `out`, of any float type, or a new array like x.
        """
        return hadamard(self._device, x, transpose, out, choose_stream(stream, x, out))

    def embedding_table(
        self,
        packed: Array,
        bits: int,
        layout: str = "fused",
        dim: int | None = None,
        *,
        mapping: Array | None = None,
        stream: Stream | None = None,
    ) -> EmbeddingTable:
        """A table on uint8 rows of 2, 4 or 8 bits, or on float16 rows with `bits=16`.

        `layout` is "fused" (PyTorch) or "tbe" (FBGEMM), which needs `dim`. A pruned table has an
        int32 `mapping` from each index to a row, or to -1. Arrays that the device can address are
        used in place, so that changes to them show. Others are copied, and so are rows or a mapping
        whose elements are not contiguous, and on a GPU a mapping in pinned memory.
        """
        chosen = choose_stream(stream, packed, mapping)
        return attach_table(self._device, packed, bits, layout, dim, mapping, chosen)

    def quantize_embedding(
        self,
        weight: Array,
        bits: int,
        layout: str = "fused",
        *,
        out: Array | None = None,
        stream: Stream | None = None,
    ) -> EmbeddingTable:
        """Quantizes a float matrix [rows, dim], to the bytes of PyTorch's prepack if fused.

        The rows go to `out`, which may be a slice of a larger table, or else to new memory.
        """
        chosen = choose_stream(stream, weight, out)
        return quantize_table(self._device, weight, bits, layout, out, chosen)

    def embedding_bags(
        self,
        tables: Sequence[EmbeddingTable],
        indices: Array,
        offsets: Array | None = None,
        per_sample_weights: Array | None = None,
        *,
        feature_tables: Sequence[int] | None = None,
        include_last_offset: bool = True,
        mode: str = "sum",
        out: Array | None = None,
        out_dtype: DTypeLike | None = None,
        workspace: Array | None = None,
        stream: Stream | None = None,
    ) -> Array:
        """`EmbeddingTable.bag` for many features at once, side by side in [bags, sum of dims].

        As in FBGEMM, the bags are ordered by feature, and the last offset is included. Feature f
        uses `tables[feature_tables[f]]`, or `tables[f]`.
        """
        for table in tables:
            if not isinstance(table, EmbeddingTable) or table._device is not self._device:
                raise Error(f"tables holds {table!r}, but must hold tables of this context")
        features = list(tables)
        if feature_tables is not None:
            places = [integer(place, "an entry of feature_tables") for place in feature_tables]
            if bad := [place for place in places if not 0 <= place < len(tables)]:
                raise Error(f"feature_tables holds {bad[0]}, but there are {len(tables)} tables")
            features = [tables[place] for place in places]
        if not features:
            raise Error("there are no features; give at least one table")
        last = include_last_offset and offsets is not None
        pooling = Pooling(indices, offsets, per_sample_weights, last, mode, workspace)
        attached = [table._attached for table in features]
        chosen = pooling.stream(stream, attached, out)
        columns = sum(table.shape[1] for table in features)
        return pool(self._device, attached, columns, pooling, out, out_dtype, chosen)

    def synchronize(self, stream: Stream | None = None) -> None:
        """Waits for `stream`, or else for the default one and PyTorch's and CuPy's current ones.

        It then does what `report_faults` does.
        """
        for each in self._streams(stream):
            self._device.wait(each)
        self.report_faults(stream)

    def report_faults(self, stream: Stream | None = None) -> None:
        """Raises Error, with Status.BAD_INDEX, if an enqueued call has met a bad index or offset.

        It covers this thread's calls and those in the streams of `synchronize`, and never waits.
        """
        for each in self._streams(stream):
            self._device.report_faults(each)

    def _streams(self, stream: Stream | None) -> set[int]:
        if stream is not None or self._device.location == HOST:
            return {choose_stream(stream)}
        return current_streams(self._device.location)

    def _pack_args(
        self,
        layout: str,
        tensors: Tensors | Part | Sequence[Tensors | Part],
        params: dict[str, Any],
        form: Format | None,
        stream: Stream | None,
        block: Array | None,
    ) -> tuple[_abi.PackArgs, Sources]:
        """The args are good while the sources live."""
        request = make_request(layout, as_parts(tensors), params)
        arrays = [array for part in request.parts for array in part.tensors.values()]
        sources = Sources(self._device, choose_stream(stream, *arrays, block))
        args = request.described_by(sources)
        if form is not None:
            args.format = pointer(to_struct(form))
        return args, sources


def code_fields(
    bits: int | None,
    group_size: int | None,
    codebook: str | None,
    format: str | None = None,
    scale_dtype: DTypeLike | None = None,
    usual_scale_type: int = 0,
) -> dict[str, int]:
    """The C fields for these arguments. A codebook tells its bits, and has no groups."""
    if format is not None:
        usual = choice(format, "format", FORMATS)
    else:
        usual = Preset(0, *((4, 128) if codebook is None else (0, 0)), usual_scale_type)
    is_fixed = usual.scale_type in (_abi.FLOAT8_E4M3, _abi.FLOAT8_E8M0)
    if is_fixed and (group_size not in (None, usual.group_size) or scale_dtype is not None):
        raise Error(
            f"{format!r} has one-byte scales in groups of {usual.group_size}, "
            "so leave out group_size and scale_dtype"
        )
    scale_type = usual.scale_type if scale_dtype is None else float_type(scale_dtype, "scale_dtype")
    return {
        "code_type": usual.code_type,
        "bits": integer(usual.bits if bits is None else bits, "bits", bits=32),
        "group_size": integer(usual.group_size if group_size is None else group_size, "group_size"),
        "codebook": 0 if codebook is None else choice(codebook, "codebook", CODEBOOKS),
        "scale_type": scale_type,
    }


def _weights_flags(gated: bool) -> int:
    return _abi.WEIGHTS_GATED if gated else 0
