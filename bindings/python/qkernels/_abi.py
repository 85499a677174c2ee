# Code generated from qkernels.h by bindings/generate.py. DO NOT EDIT.

import ctypes as c
from typing import Any

VERSION_MAJOR = 1
VERSION_MINOR = 1
VERSION_PATCH = 0
OK = 0
INVALID_ARGUMENT = 1
UNSUPPORTED = 2
OUT_OF_MEMORY = 3
DEVICE_UNAVAILABLE = 4
CUDA_ERROR = 5
INTERNAL_ERROR = 6
BAD_INDEX = 7
DEVICE_AUTO = 0
DEVICE_CPU = 1
DEVICE_CUDA = 2
CONTEXT_NO_DEPENDENT_LAUNCH = 1
CONTEXT_BATCH_INVARIANT = 2
NO_SPIN = -1
FLOAT16 = 1
BFLOAT16 = 2
FLOAT32 = 3
UINT8 = 4
INT8 = 5
INT32 = 6
INT64 = 7
FLOAT8_E4M3 = 8
FLOAT8_E8M0 = 9
LAYOUT_PLAIN = 1
LAYOUT_VECQUANT = 2
LAYOUT_GPTQ = 3
LAYOUT_AWQ = 4
LAYOUT_COMPRESSED_TENSORS = 5
LAYOUT_TINYGEMM = 6
LAYOUT_ALLSPARK = 7
LAYOUT_ALLSPARK_N32K16 = 8
LAYOUT_QUIP = 9
LAYOUT_GGUF = 10
LAYOUT_FP8 = 11
LAYOUT_INT8 = 12
LAYOUT_MXFP4 = 13
LAYOUT_NVFP4 = 14
LAYOUT_BITSANDBYTES = 15
CODES_INTEGER = 0
CODES_E4M3 = 1
CODES_E2M1 = 2
CODES_NF4 = 3
CODES_FP4 = 4
CODES_IQ4 = 5
GGML_Q4_0 = 2
GGML_Q4_1 = 3
GGML_Q5_0 = 6
GGML_Q5_1 = 7
GGML_Q8_0 = 8
GGML_Q2_K = 10
GGML_Q3_K = 11
GGML_Q4_K = 12
GGML_Q5_K = 13
GGML_Q6_K = 14
GGML_IQ4_NL = 20
GGML_IQ4_XS = 23
GGML_MXFP4 = 39
ZERO_RULE_NONE = 1
ZERO_RULE_WRAP = 2
ZERO_RULE_CARRY = 3
ZERO_RULE_CARRY3 = 4
CODEBOOK_E8P12 = 1
CODEBOOK_E8P12_RVQ3B = 2
CODEBOOK_E8P12_RVQ4B = 3
PER_CHANNEL = -1
BLOCK_EARLY_READS = 1
WEIGHTS_GATED = 1
CHECKPOINT_IGNORE_ADAPTER = 1
SETTING_NONE = 0
SETTING_BOOLEAN = 1
SETTING_INTEGER = 2
SETTING_FLOAT = 3
SETTING_TEXT = 4
SETTING_LIST = 5
SETTING_OBJECT = 6
X_PRECISION_FP8 = 1
X_PRECISION_INT8 = 2
ENTRY_NONE = 0
ENTRY_LAYER = 1
ENTRY_TENSOR = 2
GEMM_TRANSPOSED = 1
ACTIVATION_SILU = 1
ACTIVATION_GELU_TANH = 2
ACTIVATION_GELU = 3
ACTIVATION_SWIGLU_OAI = 4
ACTIVATION_RELU2 = 5
ROWS_FUSED = 1
ROWS_TBE = 2
POOL_SUM = 0
POOL_MEAN = 1
POOL_MAX = 2
FAULT_NONE = 0
FAULT_INDEX = 1
FAULT_OFFSET = 2
FAULT_MAPPING = 3
FAULT_EXPERT = 4
FAULT_EXPERT_MAP = 5
EXPERT_INTERLEAVED = 1
EXPERTS_WEIGHT_ON_INPUT = 1
EXPERTS_BIASES = 2
PROJECTION_UP = 1
PROJECTION_DOWN = 2
MOE_UNSUMMED = 1


class Struct(c.Structure):
    """Supplies the struct_size with which every struct begins."""

    def __init__(self, *values: object, **fields: object) -> None:
        super().__init__(c.sizeof(self), *values, **fields)


class ContextOptions(Struct):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("device_type", c.c_int32),
        ("device_index", c.c_int32),
        ("cpu_threads", c.c_int32),
        ("flags", c.c_uint64),
        ("cublas_min_m", c.c_int64),
        ("cpu_spin_microseconds", c.c_int64),
        ("cpu_parallel_for", c.c_void_p),
        ("cpu_parallel_user", c.c_void_p),
    )


class ContextInfo(Struct):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("device_type", c.c_int32),
        ("device_index", c.c_int32),
        ("processors", c.c_int32),
        ("device_name", c.c_char_p),
    )


class Tensor(Struct):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("dtype", c.c_int32),
        ("name", c.c_char_p),
        ("data", c.c_void_p),
        ("rank", c.c_int64),
        ("shape", c.c_int64 * 4),
        ("strides", c.c_int64 * 4),
    )


class Part(Struct):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("tensor_count", c.c_int32),
        ("tensors", c.POINTER(Tensor)),
        ("first_row", c.c_int64),
        ("row_count", c.c_int64),
        ("first_column", c.c_int64),
        ("column_count", c.c_int64),
    )


class WeightsFormat(Struct):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("bits", c.c_int32),
        ("n", c.c_int64),
        ("k", c.c_int64),
        ("group_size", c.c_int64),
        ("groups", c.c_int64),
        ("layout", c.c_int32),
        ("scale_type", c.c_int32),
        ("zero_type", c.c_int32),
        ("offset_type", c.c_int32),
        ("codebook", c.c_int32),
        ("has_transforms", c.c_int32),
        ("residual_scale", c.c_double),
        ("arrangement", c.c_int64),
        ("flags", c.c_uint64),
        ("ggml_type", c.c_int64),
        ("row_size", c.c_int64),
        ("code_type", c.c_int32),
        ("has_row_factors", c.c_int32),
    )


class PackArgs(Struct):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("layout", c.c_int32),
        ("parts", c.POINTER(Part)),
        ("part_count", c.c_int32),
        ("bits", c.c_int32),
        ("group_size", c.c_int64),
        ("block", c.c_void_p),
        ("block_size", c.c_int64),
        ("block_flags", c.c_uint64),
        ("zero_rule", c.c_int32),
        ("codebook", c.c_int32),
        ("residual_scale", c.c_double),
        ("format", c.POINTER(WeightsFormat)),
        ("flags", c.c_uint64),
        ("ggml_type", c.c_int64),
        ("code_type", c.c_int32),
        ("group_rows", c.c_int32),
    )


class QuantizeArgs(Struct):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("bits", c.c_int32),
        ("weight", c.POINTER(Tensor)),
        ("group_size", c.c_int64),
        ("asymmetric", c.c_int32),
        ("scale_type", c.c_int32),
        ("block", c.c_void_p),
        ("block_size", c.c_int64),
        ("block_flags", c.c_uint64),
        ("codebook", c.c_int32),
        ("seed", c.c_uint32),
        ("flags", c.c_uint64),
        ("code_type", c.c_int32),
        ("largest_weight", c.c_float),
    )


class Sizes(Struct):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("alignment", c.c_int32),
        ("block_size", c.c_int64),
        ("workspace_size", c.c_int64),
    )


class CheckpointOptions(Struct):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("strict", c.c_int32),
        ("config", c.c_char_p),
        ("config_size", c.c_int64),
        ("flags", c.c_uint64),
    )


class CheckpointInfo(Struct):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("warning_count", c.c_int32),
        ("warnings", c.POINTER(c.c_char_p)),
        ("entry_count", c.c_int64),
        ("config", c.c_char_p),
    )


class Setting(Struct):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("kind", c.c_int32),
        ("integer", c.c_int64),
        ("number", c.c_double),
        ("text", c.c_char_p),
    )


class Entry(Struct):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("kind", c.c_int32),
        ("name", c.c_char_p),
        ("type_name", c.c_char_p),
        ("dtype", c.c_int32),
        ("layout", c.c_int32),
        ("rank", c.c_int64),
        ("shape", c.c_void_p),
        ("size", c.c_int64),
        ("x_precision", c.c_int64),
    )


class GemmArgs(Struct):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("x_type", c.c_int32),
        ("y_type", c.c_int32),
        ("bias_type", c.c_int32),
        ("m", c.c_int64),
        ("x", c.c_void_p),
        ("x_stride", c.c_int64),
        ("y", c.c_void_p),
        ("y_stride", c.c_int64),
        ("bias", c.c_void_p),
        ("addend", c.c_void_p),
        ("addend_stride", c.c_int64),
        ("workspace", c.c_void_p),
        ("workspace_size", c.c_int64),
        ("flags", c.c_uint64),
        ("norm_gain", c.c_void_p),
        ("norm_eps", c.c_double),
        ("norm_gain_type", c.c_int32),
        ("activation", c.c_int32),
        ("alpha", c.c_double),
        ("limit", c.c_double),
        ("x_precision", c.c_int64),
    )


class GemmPlan(Struct):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("launches", c.c_int32),
        ("workspace_size", c.c_int64),
        ("kernel", c.c_char * 96),
        ("x_precision", c.c_int64),
    )


class HadamardArgs(Struct):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("x_type", c.c_int32),
        ("y_type", c.c_int32),
        ("transposed", c.c_int32),
        ("m", c.c_int64),
        ("length", c.c_int64),
        ("x", c.c_void_p),
        ("x_stride", c.c_int64),
        ("y", c.c_void_p),
        ("y_stride", c.c_int64),
    )


class EmbeddingArgs(Struct):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("layout", c.c_int32),
        ("bits", c.c_int64),
        ("dim", c.c_int64),
        ("rows", c.POINTER(Tensor)),
        ("mapping", c.POINTER(Tensor)),
    )


class Fault(Struct):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("kind", c.c_int32),
        ("position", c.c_int64),
        ("value", c.c_int64),
        ("feature", c.c_int64),
    )


class EmbeddingBagArgs(Struct):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("pooling", c.c_int32),
        ("tables", c.POINTER(c.c_void_p)),
        ("feature_tables", c.c_void_p),
        ("table_count", c.c_int32),
        ("feature_count", c.c_int32),
        ("index_type", c.c_int32),
        ("offset_type", c.c_int32),
        ("y_type", c.c_int32),
        ("include_last_offset", c.c_int32),
        ("bag_count", c.c_int64),
        ("index_count", c.c_int64),
        ("indices", c.c_void_p),
        ("offsets", c.c_void_p),
        ("sample_weights", c.c_void_p),
        ("y", c.c_void_p),
        ("y_stride", c.c_int64),
        ("fault", c.POINTER(Fault)),
        ("workspace", c.c_void_p),
        ("workspace_size", c.c_int64),
    )


class GatherArgs(Struct):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("index_type", c.c_int32),
        ("y_type", c.c_int32),
        ("flags", c.c_uint32),
        ("index_count", c.c_int64),
        ("indices", c.c_void_p),
        ("y", c.c_void_p),
        ("y_stride", c.c_int64),
        ("fault", c.POINTER(Fault)),
    )


class Expert(Struct):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("flags", c.c_uint32),
        ("up", c.POINTER(PackArgs)),
        ("down", c.POINTER(PackArgs)),
        ("gate_bias", c.POINTER(Tensor)),
        ("up_bias", c.POINTER(Tensor)),
        ("down_bias", c.POINTER(Tensor)),
    )


class ExpertsArgs(Struct):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("count", c.c_int32),
        ("activation", c.c_int32),
        ("flags", c.c_uint32),
        ("alpha", c.c_double),
        ("limit", c.c_double),
        ("experts", c.POINTER(Expert)),
        ("up_format", c.POINTER(WeightsFormat)),
        ("down_format", c.POINTER(WeightsFormat)),
        ("block", c.c_void_p),
        ("block_size", c.c_int64),
        ("block_flags", c.c_uint64),
    )


class ExpertsInfo(Struct):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("count", c.c_int32),
        ("activation", c.c_int32),
        ("flags", c.c_uint32),
        ("alpha", c.c_double),
        ("limit", c.c_double),
        ("block", c.c_void_p),
        ("block_size", c.c_int64),
        ("up_biases", c.c_void_p),
        ("down_biases", c.c_void_p),
        ("hidden_size", c.c_int64),
        ("width", c.c_int64),
    )


class MoeArgs(Struct):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("x_type", c.c_int32),
        ("y_type", c.c_int32),
        ("weight_type", c.c_int32),
        ("id_type", c.c_int32),
        ("top_k", c.c_int32),
        ("tokens", c.c_int64),
        ("x", c.c_void_p),
        ("x_stride", c.c_int64),
        ("ids", c.c_void_p),
        ("weights", c.c_void_p),
        ("y", c.c_void_p),
        ("y_stride", c.c_int64),
        ("addend", c.c_void_p),
        ("addend_stride", c.c_int64),
        ("expert_map", c.c_void_p),
        ("map_length", c.c_int64),
        ("fault", c.POINTER(Fault)),
        ("workspace", c.c_void_p),
        ("workspace_size", c.c_int64),
        ("flags", c.c_uint64),
        ("x_precision", c.c_int64),
    )


# Each function's result, then its parameters.
FUNCTIONS: dict[str, list[Any]] = {
    "qk_version": [c.c_int32],
    "qk_status_string": [c.c_char_p, c.c_int32],
    "qk_last_error": [c.c_char_p],
    "qk_create": [c.c_int32, c.POINTER(ContextOptions), c.POINTER(c.c_void_p)],
    "qk_destroy": [c.c_int32, c.c_void_p],
    "qk_get_context_info": [c.c_int32, c.c_void_p, c.POINTER(ContextInfo)],
    "qk_allocate": [c.c_int32, c.c_void_p, c.c_int64, c.POINTER(c.c_void_p)],
    "qk_free": [c.c_int32, c.c_void_p, c.c_void_p],
    "qk_copy": [c.c_int32, c.c_void_p, c.c_void_p, c.c_void_p, c.c_int64, c.c_void_p],
    "qk_create_stream": [c.c_int32, c.c_void_p, c.POINTER(c.c_void_p)],
    "qk_destroy_stream": [c.c_int32, c.c_void_p, c.c_void_p],
    "qk_synchronize": [c.c_int32, c.c_void_p, c.c_void_p],
    "qk_wait": [c.c_int32, c.c_void_p, c.c_void_p],
    "qk_report_faults": [c.c_int32, c.c_void_p, c.c_void_p],
    "qk_pack_weights": [
        c.c_int32,
        c.c_void_p,
        c.POINTER(PackArgs),
        c.c_void_p,
        c.POINTER(c.c_void_p),
    ],
    "qk_plan_pack": [
        c.c_int32,
        c.c_void_p,
        c.POINTER(PackArgs),
        c.c_void_p,
        c.POINTER(WeightsFormat),
        c.POINTER(c.c_int64),
    ],
    "qk_quantize_weights": [
        c.c_int32,
        c.c_void_p,
        c.POINTER(QuantizeArgs),
        c.c_void_p,
        c.POINTER(c.c_void_p),
    ],
    "qk_attach_weights": [
        c.c_int32,
        c.c_void_p,
        c.c_void_p,
        c.c_int64,
        c.c_uint64,
        c.c_void_p,
        c.POINTER(c.c_void_p),
    ],
    "qk_attach_weights_as": [
        c.c_int32,
        c.c_void_p,
        c.POINTER(WeightsFormat),
        c.c_void_p,
        c.c_int64,
        c.c_uint64,
        c.c_void_p,
        c.POINTER(c.c_void_p),
    ],
    "qk_destroy_weights": [c.c_int32, c.c_void_p],
    "qk_get_block": [c.c_int32, c.c_void_p, c.POINTER(c.c_void_p), c.POINTER(c.c_int64)],
    "qk_get_weights_format": [c.c_int32, c.c_void_p, c.POINTER(WeightsFormat)],
    "qk_unpack_weights": [c.c_int32, c.c_void_p, c.POINTER(Tensor), c.c_int32, c.c_void_p],
    "qk_dequantize": [c.c_int32, c.c_void_p, c.POINTER(Tensor), c.c_void_p],
    "qk_query_sizes": [
        c.c_int32,
        c.c_void_p,
        c.POINTER(WeightsFormat),
        c.c_int64,
        c.POINTER(Sizes),
    ],
    "qk_open_checkpoint": [
        c.c_int32,
        c.c_char_p,
        c.POINTER(CheckpointOptions),
        c.POINTER(c.c_void_p),
    ],
    "qk_attach_checkpoint": [
        c.c_int32,
        c.c_void_p,
        c.c_void_p,
        c.POINTER(Tensor),
        c.c_int32,
        c.c_void_p,
        c.POINTER(c.c_void_p),
    ],
    "qk_close_checkpoint": [c.c_int32, c.c_void_p],
    "qk_get_checkpoint_info": [c.c_int32, c.c_void_p, c.POINTER(CheckpointInfo)],
    "qk_get_setting": [c.c_int32, c.c_void_p, c.c_char_p, c.POINTER(Setting)],
    "qk_get_entry": [c.c_int32, c.c_void_p, c.c_int64, c.POINTER(Entry)],
    "qk_find_entry": [c.c_int32, c.c_void_p, c.c_char_p, c.POINTER(Entry)],
    "qk_describe_layers": [
        c.c_int32,
        c.c_void_p,
        c.POINTER(c.c_char_p),
        c.c_int32,
        c.POINTER(Part),
        c.POINTER(PackArgs),
    ],
    "qk_describe_tensor": [c.c_int32, c.c_void_p, c.c_char_p, c.POINTER(Tensor)],
    "qk_release_entry": [c.c_int32, c.c_void_p, c.c_char_p],
    "qk_gemm": [c.c_int32, c.c_void_p, c.POINTER(GemmArgs), c.c_void_p],
    "qk_gemm_w4a16": [
        c.c_int32,
        c.c_void_p,
        c.c_int32,
        c.c_int64,
        c.c_void_p,
        c.c_void_p,
        c.c_void_p,
        c.c_void_p,
    ],
    "qk_gemm_w8a16": [
        c.c_int32,
        c.c_void_p,
        c.c_int32,
        c.c_int64,
        c.c_void_p,
        c.c_void_p,
        c.c_void_p,
        c.c_void_p,
    ],
    "qk_matvec_e8p": [
        c.c_int32,
        c.c_void_p,
        c.c_int32,
        c.c_int64,
        c.c_void_p,
        c.c_void_p,
        c.c_void_p,
        c.c_void_p,
    ],
    "qk_plan_gemm": [c.c_int32, c.c_void_p, c.POINTER(GemmArgs), c.POINTER(GemmPlan)],
    "qk_hadamard": [c.c_int32, c.c_void_p, c.POINTER(HadamardArgs), c.c_void_p],
    "qk_quantize_embedding": [
        c.c_int32,
        c.c_void_p,
        c.POINTER(EmbeddingArgs),
        c.POINTER(Tensor),
        c.c_void_p,
    ],
    "qk_attach_embedding": [c.c_int32, c.c_void_p, c.POINTER(EmbeddingArgs), c.POINTER(c.c_void_p)],
    "qk_destroy_embedding": [c.c_int32, c.c_void_p],
    "qk_dequantize_embedding": [c.c_int32, c.c_void_p, c.POINTER(Tensor), c.c_void_p],
    "qk_embedding_bag": [c.c_int32, c.POINTER(EmbeddingBagArgs), c.c_void_p],
    "qk_embedding_bag_4bit": [
        c.c_int32,
        c.c_void_p,
        c.c_int64,
        c.c_int64,
        c.c_void_p,
        c.c_void_p,
        c.c_void_p,
        c.c_void_p,
        c.c_void_p,
    ],
    "qk_embedding_bag_8bit": [
        c.c_int32,
        c.c_void_p,
        c.c_int64,
        c.c_int64,
        c.c_void_p,
        c.c_void_p,
        c.c_void_p,
        c.c_void_p,
        c.c_void_p,
    ],
    "qk_query_bag_workspace": [c.c_int32, c.POINTER(EmbeddingBagArgs), c.POINTER(c.c_int64)],
    "qk_gather_rows": [c.c_int32, c.c_void_p, c.POINTER(GatherArgs), c.c_void_p],
    "qk_pack_experts": [
        c.c_int32,
        c.c_void_p,
        c.POINTER(ExpertsArgs),
        c.c_void_p,
        c.POINTER(c.c_void_p),
    ],
    "qk_plan_experts": [
        c.c_int32,
        c.c_void_p,
        c.POINTER(ExpertsArgs),
        c.c_void_p,
        c.POINTER(WeightsFormat),
        c.POINTER(WeightsFormat),
    ],
    "qk_pack_expert": [c.c_int32, c.c_void_p, c.c_int32, c.POINTER(Expert), c.c_void_p],
    "qk_attach_experts": [
        c.c_int32,
        c.c_void_p,
        c.POINTER(ExpertsArgs),
        c.c_void_p,
        c.POINTER(c.c_void_p),
    ],
    "qk_destroy_experts": [c.c_int32, c.c_void_p],
    "qk_get_experts_info": [c.c_int32, c.c_void_p, c.POINTER(ExpertsInfo)],
    "qk_get_expert_weights": [c.c_int32, c.c_void_p, c.c_int32, c.c_int32, c.POINTER(c.c_void_p)],
    "qk_query_experts_sizes": [
        c.c_int32,
        c.c_void_p,
        c.POINTER(ExpertsArgs),
        c.c_int64,
        c.c_int32,
        c.POINTER(Sizes),
    ],
    "qk_moe": [c.c_int32, c.c_void_p, c.POINTER(MoeArgs), c.c_void_p],
    "qk_plan_moe": [c.c_int32, c.c_void_p, c.POINTER(MoeArgs), c.POINTER(GemmPlan)],
}
