// Code generated from qkernels.h by bindings/generate.py. DO NOT EDIT.

package qkernels

import "unsafe"

const (
	_QK_VERSION_MAJOR               = 1
	_QK_VERSION_MINOR               = 1
	_QK_VERSION_PATCH               = 0
	_QK_OK                          = 0
	_QK_INVALID_ARGUMENT            = 1
	_QK_UNSUPPORTED                 = 2
	_QK_OUT_OF_MEMORY               = 3
	_QK_DEVICE_UNAVAILABLE          = 4
	_QK_CUDA_ERROR                  = 5
	_QK_INTERNAL_ERROR              = 6
	_QK_BAD_INDEX                   = 7
	_QK_DEVICE_AUTO                 = 0
	_QK_DEVICE_CPU                  = 1
	_QK_DEVICE_CUDA                 = 2
	_QK_CONTEXT_NO_DEPENDENT_LAUNCH = 1
	_QK_CONTEXT_BATCH_INVARIANT     = 2
	_QK_NO_SPIN                     = -1
	_QK_FLOAT16                     = 1
	_QK_BFLOAT16                    = 2
	_QK_FLOAT32                     = 3
	_QK_UINT8                       = 4
	_QK_INT8                        = 5
	_QK_INT32                       = 6
	_QK_INT64                       = 7
	_QK_FLOAT8_E4M3                 = 8
	_QK_FLOAT8_E8M0                 = 9
	_QK_LAYOUT_PLAIN                = 1
	_QK_LAYOUT_VECQUANT             = 2
	_QK_LAYOUT_GPTQ                 = 3
	_QK_LAYOUT_AWQ                  = 4
	_QK_LAYOUT_COMPRESSED_TENSORS   = 5
	_QK_LAYOUT_TINYGEMM             = 6
	_QK_LAYOUT_ALLSPARK             = 7
	_QK_LAYOUT_ALLSPARK_N32K16      = 8
	_QK_LAYOUT_QUIP                 = 9
	_QK_LAYOUT_GGUF                 = 10
	_QK_LAYOUT_FP8                  = 11
	_QK_LAYOUT_INT8                 = 12
	_QK_LAYOUT_MXFP4                = 13
	_QK_LAYOUT_NVFP4                = 14
	_QK_LAYOUT_BITSANDBYTES         = 15
	_QK_CODES_INTEGER               = 0
	_QK_CODES_E4M3                  = 1
	_QK_CODES_E2M1                  = 2
	_QK_CODES_NF4                   = 3
	_QK_CODES_FP4                   = 4
	_QK_CODES_IQ4                   = 5
	_QK_GGML_Q4_0                   = 2
	_QK_GGML_Q4_1                   = 3
	_QK_GGML_Q5_0                   = 6
	_QK_GGML_Q5_1                   = 7
	_QK_GGML_Q8_0                   = 8
	_QK_GGML_Q2_K                   = 10
	_QK_GGML_Q3_K                   = 11
	_QK_GGML_Q4_K                   = 12
	_QK_GGML_Q5_K                   = 13
	_QK_GGML_Q6_K                   = 14
	_QK_GGML_IQ4_NL                 = 20
	_QK_GGML_IQ4_XS                 = 23
	_QK_GGML_MXFP4                  = 39
	_QK_ZERO_RULE_NONE              = 1
	_QK_ZERO_RULE_WRAP              = 2
	_QK_ZERO_RULE_CARRY             = 3
	_QK_ZERO_RULE_CARRY3            = 4
	_QK_CODEBOOK_E8P12              = 1
	_QK_CODEBOOK_E8P12_RVQ3B        = 2
	_QK_CODEBOOK_E8P12_RVQ4B        = 3
	_QK_PER_CHANNEL                 = -1
	_QK_BLOCK_EARLY_READS           = 1
	_QK_WEIGHTS_GATED               = 1
	_QK_CHECKPOINT_IGNORE_ADAPTER   = 1
	_QK_SETTING_NONE                = 0
	_QK_SETTING_BOOLEAN             = 1
	_QK_SETTING_INTEGER             = 2
	_QK_SETTING_FLOAT               = 3
	_QK_SETTING_TEXT                = 4
	_QK_SETTING_LIST                = 5
	_QK_SETTING_OBJECT              = 6
	_QK_X_PRECISION_FP8             = 1
	_QK_X_PRECISION_INT8            = 2
	_QK_ENTRY_NONE                  = 0
	_QK_ENTRY_LAYER                 = 1
	_QK_ENTRY_TENSOR                = 2
	_QK_GEMM_TRANSPOSED             = 1
	_QK_ACTIVATION_SILU             = 1
	_QK_ACTIVATION_GELU_TANH        = 2
	_QK_ACTIVATION_GELU             = 3
	_QK_ACTIVATION_SWIGLU_OAI       = 4
	_QK_ACTIVATION_RELU2            = 5
	_QK_ROWS_FUSED                  = 1
	_QK_ROWS_TBE                    = 2
	_QK_POOL_SUM                    = 0
	_QK_POOL_MEAN                   = 1
	_QK_POOL_MAX                    = 2
	_QK_FAULT_NONE                  = 0
	_QK_FAULT_INDEX                 = 1
	_QK_FAULT_OFFSET                = 2
	_QK_FAULT_MAPPING               = 3
	_QK_FAULT_EXPERT                = 4
	_QK_FAULT_EXPERT_MAP            = 5
	_QK_EXPERT_INTERLEAVED          = 1
	_QK_EXPERTS_WEIGHT_ON_INPUT     = 1
	_QK_EXPERTS_BIASES              = 2
	_QK_PROJECTION_UP               = 1
	_QK_PROJECTION_DOWN             = 2
	_QK_MOE_UNSUMMED                = 1
)

type qk_context_options struct {
	struct_size           uint32
	device_type           int32
	device_index          int32
	cpu_threads           int32
	flags                 uint64
	cublas_min_m          int64
	cpu_spin_microseconds int64
	cpu_parallel_for      uintptr
	cpu_parallel_user     uintptr
}

type qk_context_info struct {
	struct_size  uint32
	device_type  int32
	device_index int32
	processors   int32
	device_name  *byte
}

type qk_tensor struct {
	struct_size uint32
	dtype       int32
	name        *byte
	data        uintptr
	rank        int64
	shape       [4]int64
	strides     [4]int64
}

type qk_part struct {
	struct_size  uint32
	tensor_count int32
	tensors      *qk_tensor
	first_row    int64
	row_count    int64
	first_column int64
	column_count int64
}

type qk_weights_format struct {
	struct_size     uint32
	bits            int32
	n               int64
	k               int64
	group_size      int64
	groups          int64
	layout          int32
	scale_type      int32
	zero_type       int32
	offset_type     int32
	codebook        int32
	has_transforms  int32
	residual_scale  float64
	arrangement     int64
	flags           uint64
	ggml_type       int64
	row_size        int64
	code_type       int32
	has_row_factors int32
}

type qk_pack_args struct {
	struct_size    uint32
	layout         int32
	parts          *qk_part
	part_count     int32
	bits           int32
	group_size     int64
	block          uintptr
	block_size     int64
	block_flags    uint64
	zero_rule      int32
	codebook       int32
	residual_scale float64
	format         *qk_weights_format
	flags          uint64
	ggml_type      int64
	code_type      int32
	group_rows     int32
}

type qk_quantize_args struct {
	struct_size    uint32
	bits           int32
	weight         *qk_tensor
	group_size     int64
	asymmetric     int32
	scale_type     int32
	block          uintptr
	block_size     int64
	block_flags    uint64
	codebook       int32
	seed           uint32
	flags          uint64
	code_type      int32
	largest_weight float32
}

type qk_sizes struct {
	struct_size    uint32
	alignment      int32
	block_size     int64
	workspace_size int64
}

type qk_checkpoint_options struct {
	struct_size uint32
	strict      int32
	config      *byte
	config_size int64
	flags       uint64
}

type qk_checkpoint_info struct {
	struct_size   uint32
	warning_count int32
	warnings      **byte
	entry_count   int64
	config        *byte
}

type qk_setting struct {
	struct_size uint32
	kind        int32
	integer     int64
	number      float64
	text        *byte
}

type qk_entry struct {
	struct_size uint32
	kind        int32
	name        *byte
	type_name   *byte
	dtype       int32
	layout      int32
	rank        int64
	shape       uintptr
	size        int64
	x_precision int64
}

type qk_gemm_args struct {
	struct_size    uint32
	x_type         int32
	y_type         int32
	bias_type      int32
	m              int64
	x              uintptr
	x_stride       int64
	y              uintptr
	y_stride       int64
	bias           uintptr
	addend         uintptr
	addend_stride  int64
	workspace      uintptr
	workspace_size int64
	flags          uint64
	norm_gain      uintptr
	norm_eps       float64
	norm_gain_type int32
	activation     int32
	alpha          float64
	limit          float64
	x_precision    int64
}

type qk_gemm_plan struct {
	struct_size    uint32
	launches       int32
	workspace_size int64
	kernel         [96]byte
	x_precision    int64
}

type qk_hadamard_args struct {
	struct_size uint32
	x_type      int32
	y_type      int32
	transposed  int32
	m           int64
	length      int64
	x           uintptr
	x_stride    int64
	y           uintptr
	y_stride    int64
}

type qk_embedding_args struct {
	struct_size uint32
	layout      int32
	bits        int64
	dim         int64
	rows        *qk_tensor
	mapping     *qk_tensor
}

type qk_fault struct {
	struct_size uint32
	kind        int32
	position    int64
	value       int64
	feature     int64
}

type qk_embedding_bag_args struct {
	struct_size         uint32
	pooling             int32
	tables              *uintptr
	feature_tables      uintptr
	table_count         int32
	feature_count       int32
	index_type          int32
	offset_type         int32
	y_type              int32
	include_last_offset int32
	bag_count           int64
	index_count         int64
	indices             uintptr
	offsets             uintptr
	sample_weights      uintptr
	y                   uintptr
	y_stride            int64
	fault               *qk_fault
	workspace           uintptr
	workspace_size      int64
}

type qk_gather_args struct {
	struct_size uint32
	index_type  int32
	y_type      int32
	flags       uint32
	index_count int64
	indices     uintptr
	y           uintptr
	y_stride    int64
	fault       *qk_fault
}

type qk_expert struct {
	struct_size uint32
	flags       uint32
	up          *qk_pack_args
	down        *qk_pack_args
	gate_bias   *qk_tensor
	up_bias     *qk_tensor
	down_bias   *qk_tensor
}

type qk_experts_args struct {
	struct_size uint32
	count       int32
	activation  int32
	flags       uint32
	alpha       float64
	limit       float64
	experts     *qk_expert
	up_format   *qk_weights_format
	down_format *qk_weights_format
	block       uintptr
	block_size  int64
	block_flags uint64
}

type qk_experts_info struct {
	struct_size uint32
	count       int32
	activation  int32
	flags       uint32
	alpha       float64
	limit       float64
	block       uintptr
	block_size  int64
	up_biases   uintptr
	down_biases uintptr
	hidden_size int64
	width       int64
}

type qk_moe_args struct {
	struct_size    uint32
	x_type         int32
	y_type         int32
	weight_type    int32
	id_type        int32
	top_k          int32
	tokens         int64
	x              uintptr
	x_stride       int64
	ids            uintptr
	weights        uintptr
	y              uintptr
	y_stride       int64
	addend         uintptr
	addend_stride  int64
	expert_map     uintptr
	map_length     int64
	fault          *qk_fault
	workspace      uintptr
	workspace_size int64
	flags          uint64
	x_precision    int64
}

var _qk_version = declare("qk_version")

func qk_version() int32 {
	return _qk_version.number()
}

var _qk_status_string = declare("qk_status_string")

func qk_status_string(status int32) string {
	return _qk_status_string.text(uintptr(status))
}

var _qk_last_error = declare("qk_last_error")

func qk_last_error() string {
	return _qk_last_error.text()
}

var _qk_create = declare("qk_create")

func qk_create(options *qk_context_options, context *uintptr) error {
	return _qk_create.call(uintptr(unsafe.Pointer(options)), uintptr(unsafe.Pointer(context)))
}

var _qk_destroy = declare("qk_destroy")

func qk_destroy(context uintptr) error {
	return _qk_destroy.call(context)
}

var _qk_get_context_info = declare("qk_get_context_info")

func qk_get_context_info(context uintptr, info *qk_context_info) error {
	return _qk_get_context_info.call(context, uintptr(unsafe.Pointer(info)))
}

var _qk_allocate = declare("qk_allocate")

func qk_allocate(context uintptr, size int64, memory *uintptr) error {
	return _qk_allocate.call(context, uintptr(size), uintptr(unsafe.Pointer(memory)))
}

var _qk_free = declare("qk_free")

func qk_free(context uintptr, memory uintptr) error {
	return _qk_free.call(context, memory)
}

var _qk_copy = declare("qk_copy")

func qk_copy(context uintptr, destination uintptr, source uintptr, size int64, stream uintptr) error {
	return _qk_copy.call(context, destination, source, uintptr(size), stream)
}

var _qk_create_stream = declare("qk_create_stream")

func qk_create_stream(context uintptr, stream *uintptr) error {
	return _qk_create_stream.call(context, uintptr(unsafe.Pointer(stream)))
}

var _qk_destroy_stream = declare("qk_destroy_stream")

func qk_destroy_stream(context uintptr, stream uintptr) error {
	return _qk_destroy_stream.call(context, stream)
}

var _qk_synchronize = declare("qk_synchronize")

func qk_synchronize(context uintptr, stream uintptr) error {
	return _qk_synchronize.call(context, stream)
}

var _qk_wait = declare("qk_wait")

func qk_wait(context uintptr, stream uintptr) error {
	return _qk_wait.call(context, stream)
}

var _qk_report_faults = declare("qk_report_faults")

func qk_report_faults(context uintptr, stream uintptr) error {
	return _qk_report_faults.call(context, stream)
}

var _qk_pack_weights = declare("qk_pack_weights")

func qk_pack_weights(context uintptr, args *qk_pack_args, stream uintptr, weights *uintptr) error {
	return _qk_pack_weights.call(context, uintptr(unsafe.Pointer(args)), stream, uintptr(unsafe.Pointer(weights)))
}

var _qk_plan_pack = declare("qk_plan_pack")

func qk_plan_pack(context uintptr, args *qk_pack_args, stream uintptr, format *qk_weights_format, block_size *int64) error {
	return _qk_plan_pack.call(context, uintptr(unsafe.Pointer(args)), stream, uintptr(unsafe.Pointer(format)), uintptr(unsafe.Pointer(block_size)))
}

var _qk_quantize_weights = declare("qk_quantize_weights")

func qk_quantize_weights(context uintptr, args *qk_quantize_args, stream uintptr, weights *uintptr) error {
	return _qk_quantize_weights.call(context, uintptr(unsafe.Pointer(args)), stream, uintptr(unsafe.Pointer(weights)))
}

var _qk_attach_weights = declare("qk_attach_weights")

func qk_attach_weights(context uintptr, block uintptr, block_size int64, block_flags uint64, stream uintptr, weights *uintptr) error {
	return _qk_attach_weights.call(context, block, uintptr(block_size), uintptr(block_flags), stream, uintptr(unsafe.Pointer(weights)))
}

var _qk_attach_weights_as = declare("qk_attach_weights_as")

func qk_attach_weights_as(context uintptr, format *qk_weights_format, block uintptr, block_size int64, block_flags uint64, stream uintptr, weights *uintptr) error {
	return _qk_attach_weights_as.call(context, uintptr(unsafe.Pointer(format)), block, uintptr(block_size), uintptr(block_flags), stream, uintptr(unsafe.Pointer(weights)))
}

var _qk_destroy_weights = declare("qk_destroy_weights")

func qk_destroy_weights(weights uintptr) error {
	return _qk_destroy_weights.call(weights)
}

var _qk_get_block = declare("qk_get_block")

func qk_get_block(weights uintptr, block *uintptr, block_size *int64) error {
	return _qk_get_block.call(weights, uintptr(unsafe.Pointer(block)), uintptr(unsafe.Pointer(block_size)))
}

var _qk_get_weights_format = declare("qk_get_weights_format")

func qk_get_weights_format(weights uintptr, format *qk_weights_format) error {
	return _qk_get_weights_format.call(weights, uintptr(unsafe.Pointer(format)))
}

var _qk_unpack_weights = declare("qk_unpack_weights")

func qk_unpack_weights(weights uintptr, tensors *qk_tensor, tensor_count int32, stream uintptr) error {
	return _qk_unpack_weights.call(weights, uintptr(unsafe.Pointer(tensors)), uintptr(tensor_count), stream)
}

var _qk_dequantize = declare("qk_dequantize")

func qk_dequantize(weights uintptr, out *qk_tensor, stream uintptr) error {
	return _qk_dequantize.call(weights, uintptr(unsafe.Pointer(out)), stream)
}

var _qk_query_sizes = declare("qk_query_sizes")

func qk_query_sizes(context uintptr, format *qk_weights_format, max_m int64, sizes *qk_sizes) error {
	return _qk_query_sizes.call(context, uintptr(unsafe.Pointer(format)), uintptr(max_m), uintptr(unsafe.Pointer(sizes)))
}

var _qk_open_checkpoint = declare("qk_open_checkpoint")

func qk_open_checkpoint(path *byte, options *qk_checkpoint_options, checkpoint *uintptr) error {
	return _qk_open_checkpoint.call(uintptr(unsafe.Pointer(path)), uintptr(unsafe.Pointer(options)), uintptr(unsafe.Pointer(checkpoint)))
}

var _qk_attach_checkpoint = declare("qk_attach_checkpoint")

func qk_attach_checkpoint(context uintptr, base uintptr, tensors *qk_tensor, tensor_count int32, stream uintptr, checkpoint *uintptr) error {
	return _qk_attach_checkpoint.call(context, base, uintptr(unsafe.Pointer(tensors)), uintptr(tensor_count), stream, uintptr(unsafe.Pointer(checkpoint)))
}

var _qk_close_checkpoint = declare("qk_close_checkpoint")

func qk_close_checkpoint(checkpoint uintptr) error {
	return _qk_close_checkpoint.call(checkpoint)
}

var _qk_get_checkpoint_info = declare("qk_get_checkpoint_info")

func qk_get_checkpoint_info(checkpoint uintptr, info *qk_checkpoint_info) error {
	return _qk_get_checkpoint_info.call(checkpoint, uintptr(unsafe.Pointer(info)))
}

var _qk_get_setting = declare("qk_get_setting")

func qk_get_setting(checkpoint uintptr, name *byte, setting *qk_setting) error {
	return _qk_get_setting.call(checkpoint, uintptr(unsafe.Pointer(name)), uintptr(unsafe.Pointer(setting)))
}

var _qk_get_entry = declare("qk_get_entry")

func qk_get_entry(checkpoint uintptr, index int64, entry *qk_entry) error {
	return _qk_get_entry.call(checkpoint, uintptr(index), uintptr(unsafe.Pointer(entry)))
}

var _qk_find_entry = declare("qk_find_entry")

func qk_find_entry(checkpoint uintptr, name *byte, entry *qk_entry) error {
	return _qk_find_entry.call(checkpoint, uintptr(unsafe.Pointer(name)), uintptr(unsafe.Pointer(entry)))
}

var _qk_describe_layers = declare("qk_describe_layers")

func qk_describe_layers(checkpoint uintptr, names **byte, count int32, parts *qk_part, args *qk_pack_args) error {
	return _qk_describe_layers.call(checkpoint, uintptr(unsafe.Pointer(names)), uintptr(count), uintptr(unsafe.Pointer(parts)), uintptr(unsafe.Pointer(args)))
}

var _qk_describe_tensor = declare("qk_describe_tensor")

func qk_describe_tensor(checkpoint uintptr, name *byte, tensor *qk_tensor) error {
	return _qk_describe_tensor.call(checkpoint, uintptr(unsafe.Pointer(name)), uintptr(unsafe.Pointer(tensor)))
}

var _qk_release_entry = declare("qk_release_entry")

func qk_release_entry(checkpoint uintptr, name *byte) error {
	return _qk_release_entry.call(checkpoint, uintptr(unsafe.Pointer(name)))
}

var _qk_gemm = declare("qk_gemm")

func qk_gemm(weights uintptr, args *qk_gemm_args, stream uintptr) error {
	return _qk_gemm.call(weights, uintptr(unsafe.Pointer(args)), stream)
}

var _qk_gemm_w4a16 = declare("qk_gemm_w4a16")

func qk_gemm_w4a16(weights uintptr, dtype int32, m int64, x uintptr, bias uintptr, y uintptr, stream uintptr) error {
	return _qk_gemm_w4a16.call(weights, uintptr(dtype), uintptr(m), x, bias, y, stream)
}

var _qk_gemm_w8a16 = declare("qk_gemm_w8a16")

func qk_gemm_w8a16(weights uintptr, dtype int32, m int64, x uintptr, bias uintptr, y uintptr, stream uintptr) error {
	return _qk_gemm_w8a16.call(weights, uintptr(dtype), uintptr(m), x, bias, y, stream)
}

var _qk_matvec_e8p = declare("qk_matvec_e8p")

func qk_matvec_e8p(weights uintptr, dtype int32, m int64, x uintptr, bias uintptr, y uintptr, stream uintptr) error {
	return _qk_matvec_e8p.call(weights, uintptr(dtype), uintptr(m), x, bias, y, stream)
}

var _qk_plan_gemm = declare("qk_plan_gemm")

func qk_plan_gemm(weights uintptr, args *qk_gemm_args, plan *qk_gemm_plan) error {
	return _qk_plan_gemm.call(weights, uintptr(unsafe.Pointer(args)), uintptr(unsafe.Pointer(plan)))
}

var _qk_hadamard = declare("qk_hadamard")

func qk_hadamard(context uintptr, args *qk_hadamard_args, stream uintptr) error {
	return _qk_hadamard.call(context, uintptr(unsafe.Pointer(args)), stream)
}

var _qk_quantize_embedding = declare("qk_quantize_embedding")

func qk_quantize_embedding(context uintptr, args *qk_embedding_args, weight *qk_tensor, stream uintptr) error {
	return _qk_quantize_embedding.call(context, uintptr(unsafe.Pointer(args)), uintptr(unsafe.Pointer(weight)), stream)
}

var _qk_attach_embedding = declare("qk_attach_embedding")

func qk_attach_embedding(context uintptr, args *qk_embedding_args, table *uintptr) error {
	return _qk_attach_embedding.call(context, uintptr(unsafe.Pointer(args)), uintptr(unsafe.Pointer(table)))
}

var _qk_destroy_embedding = declare("qk_destroy_embedding")

func qk_destroy_embedding(table uintptr) error {
	return _qk_destroy_embedding.call(table)
}

var _qk_dequantize_embedding = declare("qk_dequantize_embedding")

func qk_dequantize_embedding(table uintptr, out *qk_tensor, stream uintptr) error {
	return _qk_dequantize_embedding.call(table, uintptr(unsafe.Pointer(out)), stream)
}

var _qk_embedding_bag = declare("qk_embedding_bag")

func qk_embedding_bag(args *qk_embedding_bag_args, stream uintptr) error {
	return _qk_embedding_bag.call(uintptr(unsafe.Pointer(args)), stream)
}

var _qk_embedding_bag_4bit = declare("qk_embedding_bag_4bit")

func qk_embedding_bag_4bit(table uintptr, bag_count int64, index_count int64, indices uintptr, offsets uintptr, sample_weights uintptr, y uintptr, stream uintptr) error {
	return _qk_embedding_bag_4bit.call(table, uintptr(bag_count), uintptr(index_count), indices, offsets, sample_weights, y, stream)
}

var _qk_embedding_bag_8bit = declare("qk_embedding_bag_8bit")

func qk_embedding_bag_8bit(table uintptr, bag_count int64, index_count int64, indices uintptr, offsets uintptr, sample_weights uintptr, y uintptr, stream uintptr) error {
	return _qk_embedding_bag_8bit.call(table, uintptr(bag_count), uintptr(index_count), indices, offsets, sample_weights, y, stream)
}

var _qk_query_bag_workspace = declare("qk_query_bag_workspace")

func qk_query_bag_workspace(args *qk_embedding_bag_args, workspace_size *int64) error {
	return _qk_query_bag_workspace.call(uintptr(unsafe.Pointer(args)), uintptr(unsafe.Pointer(workspace_size)))
}

var _qk_gather_rows = declare("qk_gather_rows")

func qk_gather_rows(weights uintptr, args *qk_gather_args, stream uintptr) error {
	return _qk_gather_rows.call(weights, uintptr(unsafe.Pointer(args)), stream)
}

var _qk_pack_experts = declare("qk_pack_experts")

func qk_pack_experts(context uintptr, args *qk_experts_args, stream uintptr, experts *uintptr) error {
	return _qk_pack_experts.call(context, uintptr(unsafe.Pointer(args)), stream, uintptr(unsafe.Pointer(experts)))
}

var _qk_plan_experts = declare("qk_plan_experts")

func qk_plan_experts(context uintptr, args *qk_experts_args, stream uintptr, up_format *qk_weights_format, down_format *qk_weights_format) error {
	return _qk_plan_experts.call(context, uintptr(unsafe.Pointer(args)), stream, uintptr(unsafe.Pointer(up_format)), uintptr(unsafe.Pointer(down_format)))
}

var _qk_pack_expert = declare("qk_pack_expert")

func qk_pack_expert(experts uintptr, index int32, expert *qk_expert, stream uintptr) error {
	return _qk_pack_expert.call(experts, uintptr(index), uintptr(unsafe.Pointer(expert)), stream)
}

var _qk_attach_experts = declare("qk_attach_experts")

func qk_attach_experts(context uintptr, args *qk_experts_args, stream uintptr, experts *uintptr) error {
	return _qk_attach_experts.call(context, uintptr(unsafe.Pointer(args)), stream, uintptr(unsafe.Pointer(experts)))
}

var _qk_destroy_experts = declare("qk_destroy_experts")

func qk_destroy_experts(experts uintptr) error {
	return _qk_destroy_experts.call(experts)
}

var _qk_get_experts_info = declare("qk_get_experts_info")

func qk_get_experts_info(experts uintptr, info *qk_experts_info) error {
	return _qk_get_experts_info.call(experts, uintptr(unsafe.Pointer(info)))
}

var _qk_get_expert_weights = declare("qk_get_expert_weights")

func qk_get_expert_weights(experts uintptr, index int32, projection int32, weights *uintptr) error {
	return _qk_get_expert_weights.call(experts, uintptr(index), uintptr(projection), uintptr(unsafe.Pointer(weights)))
}

var _qk_query_experts_sizes = declare("qk_query_experts_sizes")

func qk_query_experts_sizes(context uintptr, args *qk_experts_args, max_tokens int64, top_k int32, sizes *qk_sizes) error {
	return _qk_query_experts_sizes.call(context, uintptr(unsafe.Pointer(args)), uintptr(max_tokens), uintptr(top_k), uintptr(unsafe.Pointer(sizes)))
}

var _qk_moe = declare("qk_moe")

func qk_moe(experts uintptr, args *qk_moe_args, stream uintptr) error {
	return _qk_moe.call(experts, uintptr(unsafe.Pointer(args)), stream)
}

var _qk_plan_moe = declare("qk_plan_moe")

func qk_plan_moe(experts uintptr, args *qk_moe_args, plan *qk_gemm_plan) error {
	return _qk_plan_moe.call(experts, uintptr(unsafe.Pointer(args)), uintptr(unsafe.Pointer(plan)))
}
