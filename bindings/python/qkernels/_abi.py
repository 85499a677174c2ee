"""qkernels.h in ctypes. The tests compare every name, value and offset with the header's."""

from ctypes import (
    POINTER,
    Structure,
    c_char,
    c_char_p,
    c_double,
    c_int32,
    c_int64,
    c_uint32,
    c_uint64,
    c_void_p,
    sizeof,
)
from typing import Any

VERSION_MAJOR = 1
VERSION_MINOR = 0

DEVICE_AUTO = 0
DEVICE_CPU = 1
DEVICE_CUDA = 2
CONTEXT_NO_DEPENDENT_LAUNCH = 1

FLOAT16 = 1
BFLOAT16 = 2
FLOAT32 = 3
UINT8 = 4
INT8 = 5
INT32 = 6
INT64 = 7

LAYOUT_PLAIN = 1
LAYOUT_VECQUANT = 2
LAYOUT_GPTQ = 3
LAYOUT_AWQ = 4
LAYOUT_COMPRESSED_TENSORS = 5
LAYOUT_TINYGEMM = 6
LAYOUT_ALLSPARK = 7
LAYOUT_ALLSPARK_N32K16 = 8
LAYOUT_QUIP = 9
ZERO_RULE_NONE = 1
ZERO_RULE_WRAP = 2
ZERO_RULE_CARRY = 3
ZERO_RULE_CARRY3 = 4
CODEBOOK_E8P12 = 1
CODEBOOK_E8P12_RVQ3B = 2
CODEBOOK_E8P12_RVQ4B = 3
PER_CHANNEL = -1
BLOCK_EARLY_READS = 1
GEMM_TRANSPOSED = 1

ROWS_FUSED = 1
ROWS_TBE = 2
POOL_SUM = 0
POOL_MEAN = 1
POOL_MAX = 2
FAULT_NONE = 0
FAULT_INDEX = 1
FAULT_OFFSET = 2
FAULT_MAPPING = 3


class Struct(Structure):
    """Supplies the struct_size with which every struct begins."""

    def __init__(self, *values: object, **fields: object) -> None:
        super().__init__(sizeof(self), *values, **fields)


class ContextOptions(Struct):
    _fields_ = (
        ("struct_size", c_uint32),
        ("device_type", c_int32),
        ("device_index", c_int32),
        ("cpu_threads", c_int32),
        ("flags", c_uint64),
        ("cublas_min_m", c_int64),
    )


class ContextInfo(Struct):
    _fields_ = (
        ("struct_size", c_uint32),
        ("device_type", c_int32),
        ("device_index", c_int32),
        ("processors", c_int32),
        ("device_name", c_char_p),
    )


class Tensor(Struct):
    _fields_ = (
        ("struct_size", c_uint32),
        ("dtype", c_int32),
        ("name", c_char_p),
        ("data", c_void_p),
        ("rank", c_int64),
        ("shape", c_int64 * 4),
        ("strides", c_int64 * 4),
    )


class Part(Struct):
    _fields_ = (
        ("struct_size", c_uint32),
        ("tensor_count", c_int32),
        ("tensors", POINTER(Tensor)),
        ("first_row", c_int64),
        ("row_count", c_int64),
        ("first_column", c_int64),
        ("column_count", c_int64),
    )


_BLOCK_FIELDS = (("block", c_void_p), ("block_size", c_int64), ("block_flags", c_uint64))


class PackArgs(Struct):
    _fields_ = (
        ("struct_size", c_uint32),
        ("layout", c_int32),
        ("parts", POINTER(Part)),
        ("part_count", c_int32),
        ("bits", c_int32),
        ("group_size", c_int64),
        *_BLOCK_FIELDS,
        ("zero_rule", c_int32),
        ("codebook", c_int32),
        ("residual_scale", c_double),
    )


class QuantizeArgs(Struct):
    _fields_ = (
        ("struct_size", c_uint32),
        ("bits", c_int32),
        ("weight", POINTER(Tensor)),
        ("group_size", c_int64),
        ("asymmetric", c_int32),
        ("scale_type", c_int32),
        *_BLOCK_FIELDS,
        ("codebook", c_int32),
        ("seed", c_uint32),
    )


class WeightsFormat(Struct):
    _fields_ = (
        ("struct_size", c_uint32),
        ("bits", c_int32),
        ("n", c_int64),
        ("k", c_int64),
        ("group_size", c_int64),
        ("groups", c_int64),
        ("layout", c_int32),
        ("scale_type", c_int32),
        ("zero_type", c_int32),
        ("offset_type", c_int32),
        ("codebook", c_int32),
        ("has_transforms", c_int32),
        ("residual_scale", c_double),
    )


class Sizes(Struct):
    _fields_ = (
        ("struct_size", c_uint32),
        ("alignment", c_int32),
        ("block_size", c_int64),
        ("workspace_size", c_int64),
    )


class GemmArgs(Struct):
    _fields_ = (
        ("struct_size", c_uint32),
        ("x_type", c_int32),
        ("y_type", c_int32),
        ("bias_type", c_int32),
        ("m", c_int64),
        ("x", c_void_p),
        ("x_stride", c_int64),
        ("y", c_void_p),
        ("y_stride", c_int64),
        ("bias", c_void_p),
        ("addend", c_void_p),
        ("addend_stride", c_int64),
        ("workspace", c_void_p),
        ("workspace_size", c_int64),
        ("flags", c_uint64),
    )


class GemmPlan(Struct):
    _fields_ = (
        ("struct_size", c_uint32),
        ("launches", c_int32),
        ("workspace_size", c_int64),
        ("kernel", c_char * 96),
    )


class HadamardArgs(Struct):
    _fields_ = (
        ("struct_size", c_uint32),
        ("x_type", c_int32),
        ("y_type", c_int32),
        ("transposed", c_int32),
        ("m", c_int64),
        ("length", c_int64),
        ("x", c_void_p),
        ("x_stride", c_int64),
        ("y", c_void_p),
        ("y_stride", c_int64),
    )


class EmbeddingArgs(Struct):
    _fields_ = (
        ("struct_size", c_uint32),
        ("layout", c_int32),
        ("bits", c_int64),
        ("dim", c_int64),
        ("rows", POINTER(Tensor)),
        ("mapping", POINTER(Tensor)),
    )


class Fault(Struct):
    _fields_ = (
        ("struct_size", c_uint32),
        ("kind", c_int32),
        ("position", c_int64),
        ("value", c_int64),
        ("feature", c_int64),
    )


class EmbeddingBagArgs(Struct):
    _fields_ = (
        ("struct_size", c_uint32),
        ("pooling", c_int32),
        ("tables", POINTER(c_void_p)),
        ("feature_tables", POINTER(c_int32)),
        ("table_count", c_int32),
        ("feature_count", c_int32),
        ("index_type", c_int32),
        ("offset_type", c_int32),
        ("y_type", c_int32),
        ("include_last_offset", c_int32),
        ("bag_count", c_int64),
        ("index_count", c_int64),
        ("indices", c_void_p),
        ("offsets", c_void_p),
        ("sample_weights", c_void_p),
        ("y", c_void_p),
        ("y_stride", c_int64),
        ("fault", c_void_p),
        ("workspace", c_void_p),
        ("workspace_size", c_int64),
    )


_status = c_int32
_context = _weights = _table = _stream = _memory = c_void_p

# Each function that the package calls: its result, then its parameters.
FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "qk_version": (c_int32,),
    "qk_last_error": (c_char_p,),
    "qk_create": (_status, POINTER(ContextOptions), POINTER(_context)),
    "qk_destroy": (_status, _context),
    "qk_get_context_info": (_status, _context, POINTER(ContextInfo)),
    "qk_allocate": (_status, _context, c_int64, POINTER(_memory)),
    "qk_free": (_status, _context, _memory),
    "qk_copy": (_status, _context, _memory, _memory, c_int64, _stream),
    "qk_create_stream": (_status, _context, POINTER(_stream)),
    "qk_destroy_stream": (_status, _context, _stream),
    "qk_synchronize": (_status, _context, _stream),
    "qk_pack_weights": (_status, _context, POINTER(PackArgs), _stream, POINTER(_weights)),
    "qk_quantize_weights": (_status, _context, POINTER(QuantizeArgs), _stream, POINTER(_weights)),
    "qk_attach_weights": (
        _status,
        _context,
        _memory,
        c_int64,
        c_uint64,
        _stream,
        POINTER(_weights),
    ),
    "qk_destroy_weights": (_status, _weights),
    "qk_get_block": (_status, _weights, POINTER(_memory), POINTER(c_int64)),
    "qk_get_weights_format": (_status, _weights, POINTER(WeightsFormat)),
    "qk_unpack_weights": (_status, _weights, POINTER(Tensor), c_int32, _stream),
    "qk_dequantize": (_status, _weights, POINTER(Tensor), _stream),
    "qk_query_sizes": (_status, _context, POINTER(WeightsFormat), c_int64, POINTER(Sizes)),
    "qk_gemm": (_status, _weights, POINTER(GemmArgs), _stream),
    "qk_plan_gemm": (_status, _weights, POINTER(GemmArgs), POINTER(GemmPlan)),
    "qk_hadamard": (_status, _context, POINTER(HadamardArgs), _stream),
    "qk_quantize_embedding": (_status, _context, POINTER(EmbeddingArgs), POINTER(Tensor), _stream),
    "qk_attach_embedding": (_status, _context, POINTER(EmbeddingArgs), POINTER(_table)),
    "qk_destroy_embedding": (_status, _table),
    "qk_dequantize_embedding": (_status, _table, POINTER(Tensor), _stream),
    "qk_embedding_bag": (_status, POINTER(EmbeddingBagArgs), _stream),
    "qk_query_bag_workspace": (_status, POINTER(EmbeddingBagArgs), POINTER(c_int64)),
}
