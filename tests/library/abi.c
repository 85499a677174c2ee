/* The numbers that programs already built depend on. Lines may be added here, but never changed. */
#include <qkernels.h>
#include <stddef.h>

#define VALUE(name, value) _Static_assert((name) == (value), #name " has changed")
#define STRUCT(type, first_size)                                                            \
  _Static_assert(offsetof(type, struct_size) == 0 && sizeof((type *)0)->struct_size == 4 && \
                     sizeof(type) >= (first_size) && sizeof(type) % 8 == 0,                 \
                 #type " has shrunk, or has not grown by a multiple of 8")
#define FIELD(type, field, offset, size)                                                  \
  _Static_assert(offsetof(type, field) == (offset) && sizeof((type *)0)->field == (size), \
                 #type "." #field " has moved")

VALUE(QK_OK, 0);
VALUE(QK_INVALID_ARGUMENT, 1);
VALUE(QK_UNSUPPORTED, 2);
VALUE(QK_OUT_OF_MEMORY, 3);
VALUE(QK_DEVICE_UNAVAILABLE, 4);
VALUE(QK_CUDA_ERROR, 5);
VALUE(QK_INTERNAL_ERROR, 6);
VALUE(QK_BAD_INDEX, 7);
VALUE(QK_DEVICE_AUTO, 0);
VALUE(QK_DEVICE_CPU, 1);
VALUE(QK_DEVICE_CUDA, 2);
VALUE(QK_CONTEXT_NO_DEPENDENT_LAUNCH, 1);
VALUE(QK_CONTEXT_BATCH_INVARIANT, 2);
VALUE(QK_NO_SPIN, -1);
VALUE(QK_FLOAT16, 1);
VALUE(QK_BFLOAT16, 2);
VALUE(QK_FLOAT32, 3);
VALUE(QK_UINT8, 4);
VALUE(QK_INT8, 5);
VALUE(QK_INT32, 6);
VALUE(QK_INT64, 7);
VALUE(QK_FLOAT8_E4M3, 8);
VALUE(QK_FLOAT8_E8M0, 9);
VALUE(QK_LAYOUT_PLAIN, 1);
VALUE(QK_LAYOUT_VECQUANT, 2);
VALUE(QK_LAYOUT_GPTQ, 3);
VALUE(QK_LAYOUT_AWQ, 4);
VALUE(QK_LAYOUT_COMPRESSED_TENSORS, 5);
VALUE(QK_LAYOUT_TINYGEMM, 6);
VALUE(QK_LAYOUT_ALLSPARK, 7);
VALUE(QK_LAYOUT_ALLSPARK_N32K16, 8);
VALUE(QK_LAYOUT_QUIP, 9);
VALUE(QK_LAYOUT_GGUF, 10);
VALUE(QK_LAYOUT_FP8, 11);
VALUE(QK_LAYOUT_INT8, 12);
VALUE(QK_LAYOUT_MXFP4, 13);
VALUE(QK_LAYOUT_NVFP4, 14);
VALUE(QK_LAYOUT_BITSANDBYTES, 15);
VALUE(QK_CODES_INTEGER, 0);
VALUE(QK_CODES_E4M3, 1);
VALUE(QK_CODES_E2M1, 2);
VALUE(QK_CODES_NF4, 3);
VALUE(QK_CODES_FP4, 4);
VALUE(QK_CODES_IQ4, 5);

VALUE(QK_GGML_Q4_0, 2);
VALUE(QK_GGML_Q4_1, 3);
VALUE(QK_GGML_Q5_0, 6);
VALUE(QK_GGML_Q5_1, 7);
VALUE(QK_GGML_Q8_0, 8);
VALUE(QK_GGML_Q2_K, 10);
VALUE(QK_GGML_Q3_K, 11);
VALUE(QK_GGML_Q4_K, 12);
VALUE(QK_GGML_Q5_K, 13);
VALUE(QK_GGML_Q6_K, 14);
VALUE(QK_GGML_IQ4_NL, 20);
VALUE(QK_GGML_IQ4_XS, 23);
VALUE(QK_GGML_MXFP4, 39);
VALUE(QK_ZERO_RULE_NONE, 1);
VALUE(QK_ZERO_RULE_WRAP, 2);
VALUE(QK_ZERO_RULE_CARRY, 3);
VALUE(QK_ZERO_RULE_CARRY3, 4);
VALUE(QK_CODEBOOK_E8P12, 1);
VALUE(QK_CODEBOOK_E8P12_RVQ3B, 2);
VALUE(QK_CODEBOOK_E8P12_RVQ4B, 3);
VALUE(QK_PER_CHANNEL, -1);
VALUE(QK_BLOCK_EARLY_READS, 1);
VALUE(QK_WEIGHTS_GATED, 1);
VALUE(QK_GEMM_TRANSPOSED, 1);
VALUE(QK_ACTIVATION_SILU, 1);
VALUE(QK_ACTIVATION_GELU_TANH, 2);
VALUE(QK_ACTIVATION_GELU, 3);
VALUE(QK_ACTIVATION_SWIGLU_OAI, 4);
VALUE(QK_ACTIVATION_RELU2, 5);
VALUE(QK_CHECKPOINT_IGNORE_ADAPTER, 1);
VALUE(QK_X_PRECISION_FP8, 1);
VALUE(QK_X_PRECISION_INT8, 2);
VALUE(QK_ROWS_FUSED, 1);
VALUE(QK_ROWS_TBE, 2);
VALUE(QK_POOL_SUM, 0);
VALUE(QK_POOL_MEAN, 1);
VALUE(QK_POOL_MAX, 2);
VALUE(QK_FAULT_NONE, 0);
VALUE(QK_FAULT_INDEX, 1);
VALUE(QK_FAULT_OFFSET, 2);
VALUE(QK_FAULT_MAPPING, 3);
VALUE(QK_FAULT_EXPERT, 4);
VALUE(QK_FAULT_EXPERT_MAP, 5);
VALUE(QK_EXPERT_INTERLEAVED, 1);
VALUE(QK_EXPERTS_WEIGHT_ON_INPUT, 1);
VALUE(QK_EXPERTS_BIASES, 2);
VALUE(QK_PROJECTION_UP, 1);
VALUE(QK_PROJECTION_DOWN, 2);
VALUE(QK_MOE_UNSUMMED, 1);

STRUCT(qk_context_options, 32);
FIELD(qk_context_options, device_type, 4, 4);
FIELD(qk_context_options, device_index, 8, 4);
FIELD(qk_context_options, cpu_threads, 12, 4);
FIELD(qk_context_options, flags, 16, 8);
FIELD(qk_context_options, cublas_min_m, 24, 8);
FIELD(qk_context_options, cpu_spin_microseconds, 32, 8);
FIELD(qk_context_options, cpu_parallel_for, 40, 8);
FIELD(qk_context_options, cpu_parallel_user, 48, 8);

STRUCT(qk_context_info, 24);
FIELD(qk_context_info, device_type, 4, 4);
FIELD(qk_context_info, device_index, 8, 4);
FIELD(qk_context_info, processors, 12, 4);
FIELD(qk_context_info, device_name, 16, 8);

STRUCT(qk_tensor, 96);
FIELD(qk_tensor, dtype, 4, 4);
FIELD(qk_tensor, name, 8, 8);
FIELD(qk_tensor, data, 16, 8);
FIELD(qk_tensor, rank, 24, 8);
FIELD(qk_tensor, shape, 32, 32);
FIELD(qk_tensor, strides, 64, 32);

STRUCT(qk_part, 48);
FIELD(qk_part, tensor_count, 4, 4);
FIELD(qk_part, tensors, 8, 8);
FIELD(qk_part, first_row, 16, 8);
FIELD(qk_part, row_count, 24, 8);
FIELD(qk_part, first_column, 32, 8);
FIELD(qk_part, column_count, 40, 8);

STRUCT(qk_pack_args, 72);
FIELD(qk_pack_args, layout, 4, 4);
FIELD(qk_pack_args, parts, 8, 8);
FIELD(qk_pack_args, part_count, 16, 4);
FIELD(qk_pack_args, bits, 20, 4);
FIELD(qk_pack_args, group_size, 24, 8);
FIELD(qk_pack_args, block, 32, 8);
FIELD(qk_pack_args, block_size, 40, 8);
FIELD(qk_pack_args, block_flags, 48, 8);
FIELD(qk_pack_args, zero_rule, 56, 4);
FIELD(qk_pack_args, codebook, 60, 4);
FIELD(qk_pack_args, residual_scale, 64, 8);
FIELD(qk_pack_args, format, 72, 8);
FIELD(qk_pack_args, flags, 80, 8);
FIELD(qk_pack_args, ggml_type, 88, 8);
FIELD(qk_pack_args, code_type, 96, 4);
FIELD(qk_pack_args, group_rows, 100, 4);

STRUCT(qk_quantize_args, 64);
FIELD(qk_quantize_args, bits, 4, 4);
FIELD(qk_quantize_args, weight, 8, 8);
FIELD(qk_quantize_args, group_size, 16, 8);
FIELD(qk_quantize_args, asymmetric, 24, 4);
FIELD(qk_quantize_args, scale_type, 28, 4);
FIELD(qk_quantize_args, block, 32, 8);
FIELD(qk_quantize_args, block_size, 40, 8);
FIELD(qk_quantize_args, block_flags, 48, 8);
FIELD(qk_quantize_args, codebook, 56, 4);
FIELD(qk_quantize_args, seed, 60, 4);
FIELD(qk_quantize_args, flags, 64, 8);
FIELD(qk_quantize_args, code_type, 72, 4);
FIELD(qk_quantize_args, largest_weight, 76, 4);

STRUCT(qk_weights_format, 72);
FIELD(qk_weights_format, bits, 4, 4);
FIELD(qk_weights_format, n, 8, 8);
FIELD(qk_weights_format, k, 16, 8);
FIELD(qk_weights_format, group_size, 24, 8);
FIELD(qk_weights_format, groups, 32, 8);
FIELD(qk_weights_format, layout, 40, 4);
FIELD(qk_weights_format, scale_type, 44, 4);
FIELD(qk_weights_format, zero_type, 48, 4);
FIELD(qk_weights_format, offset_type, 52, 4);
FIELD(qk_weights_format, codebook, 56, 4);
FIELD(qk_weights_format, has_transforms, 60, 4);
FIELD(qk_weights_format, residual_scale, 64, 8);
FIELD(qk_weights_format, arrangement, 72, 8);
FIELD(qk_weights_format, flags, 80, 8);
FIELD(qk_weights_format, ggml_type, 88, 8);
FIELD(qk_weights_format, row_size, 96, 8);
FIELD(qk_weights_format, code_type, 104, 4);
FIELD(qk_weights_format, has_row_factors, 108, 4);

STRUCT(qk_sizes, 24);
FIELD(qk_sizes, alignment, 4, 4);
FIELD(qk_sizes, block_size, 8, 8);
FIELD(qk_sizes, workspace_size, 16, 8);

VALUE(QK_SETTING_NONE, 0);
VALUE(QK_SETTING_BOOLEAN, 1);
VALUE(QK_SETTING_INTEGER, 2);
VALUE(QK_SETTING_FLOAT, 3);
VALUE(QK_SETTING_TEXT, 4);
VALUE(QK_SETTING_LIST, 5);
VALUE(QK_SETTING_OBJECT, 6);
VALUE(QK_ENTRY_NONE, 0);
VALUE(QK_ENTRY_LAYER, 1);
VALUE(QK_ENTRY_TENSOR, 2);

STRUCT(qk_checkpoint_options, 32);
FIELD(qk_checkpoint_options, strict, 4, 4);
FIELD(qk_checkpoint_options, config, 8, 8);
FIELD(qk_checkpoint_options, config_size, 16, 8);
FIELD(qk_checkpoint_options, flags, 24, 8);

STRUCT(qk_checkpoint_info, 32);
FIELD(qk_checkpoint_info, warning_count, 4, 4);
FIELD(qk_checkpoint_info, warnings, 8, 8);
FIELD(qk_checkpoint_info, entry_count, 16, 8);
FIELD(qk_checkpoint_info, config, 24, 8);

STRUCT(qk_setting, 32);
FIELD(qk_setting, kind, 4, 4);
FIELD(qk_setting, integer, 8, 8);
FIELD(qk_setting, number, 16, 8);
FIELD(qk_setting, text, 24, 8);

STRUCT(qk_entry, 64);
FIELD(qk_entry, kind, 4, 4);
FIELD(qk_entry, name, 8, 8);
FIELD(qk_entry, type_name, 16, 8);
FIELD(qk_entry, dtype, 24, 4);
FIELD(qk_entry, layout, 28, 4);
FIELD(qk_entry, rank, 32, 8);
FIELD(qk_entry, shape, 40, 8);
FIELD(qk_entry, size, 48, 8);
FIELD(qk_entry, x_precision, 56, 8);

STRUCT(qk_gemm_args, 104);
FIELD(qk_gemm_args, x_type, 4, 4);
FIELD(qk_gemm_args, y_type, 8, 4);
FIELD(qk_gemm_args, bias_type, 12, 4);
FIELD(qk_gemm_args, m, 16, 8);
FIELD(qk_gemm_args, x, 24, 8);
FIELD(qk_gemm_args, x_stride, 32, 8);
FIELD(qk_gemm_args, y, 40, 8);
FIELD(qk_gemm_args, y_stride, 48, 8);
FIELD(qk_gemm_args, bias, 56, 8);
FIELD(qk_gemm_args, addend, 64, 8);
FIELD(qk_gemm_args, addend_stride, 72, 8);
FIELD(qk_gemm_args, workspace, 80, 8);
FIELD(qk_gemm_args, workspace_size, 88, 8);
FIELD(qk_gemm_args, flags, 96, 8);
FIELD(qk_gemm_args, norm_gain, 104, 8);
FIELD(qk_gemm_args, norm_eps, 112, 8);
FIELD(qk_gemm_args, norm_gain_type, 120, 4);
FIELD(qk_gemm_args, activation, 124, 4);
FIELD(qk_gemm_args, alpha, 128, 8);
FIELD(qk_gemm_args, limit, 136, 8);
FIELD(qk_gemm_args, x_precision, 144, 8);

STRUCT(qk_gemm_plan, 112);
FIELD(qk_gemm_plan, launches, 4, 4);
FIELD(qk_gemm_plan, workspace_size, 8, 8);
FIELD(qk_gemm_plan, kernel, 16, 96);
FIELD(qk_gemm_plan, x_precision, 112, 8);

STRUCT(qk_hadamard_args, 64);
FIELD(qk_hadamard_args, x_type, 4, 4);
FIELD(qk_hadamard_args, y_type, 8, 4);
FIELD(qk_hadamard_args, transposed, 12, 4);
FIELD(qk_hadamard_args, m, 16, 8);
FIELD(qk_hadamard_args, length, 24, 8);
FIELD(qk_hadamard_args, x, 32, 8);
FIELD(qk_hadamard_args, x_stride, 40, 8);
FIELD(qk_hadamard_args, y, 48, 8);
FIELD(qk_hadamard_args, y_stride, 56, 8);

STRUCT(qk_embedding_args, 40);
FIELD(qk_embedding_args, layout, 4, 4);
FIELD(qk_embedding_args, bits, 8, 8);
FIELD(qk_embedding_args, dim, 16, 8);
FIELD(qk_embedding_args, rows, 24, 8);
FIELD(qk_embedding_args, mapping, 32, 8);

STRUCT(qk_fault, 32);
FIELD(qk_fault, kind, 4, 4);
FIELD(qk_fault, position, 8, 8);
FIELD(qk_fault, value, 16, 8);
FIELD(qk_fault, feature, 24, 8);

STRUCT(qk_embedding_bag_args, 128);
FIELD(qk_embedding_bag_args, pooling, 4, 4);
FIELD(qk_embedding_bag_args, tables, 8, 8);
FIELD(qk_embedding_bag_args, feature_tables, 16, 8);
FIELD(qk_embedding_bag_args, table_count, 24, 4);
FIELD(qk_embedding_bag_args, feature_count, 28, 4);
FIELD(qk_embedding_bag_args, index_type, 32, 4);
FIELD(qk_embedding_bag_args, offset_type, 36, 4);
FIELD(qk_embedding_bag_args, y_type, 40, 4);
FIELD(qk_embedding_bag_args, include_last_offset, 44, 4);
FIELD(qk_embedding_bag_args, bag_count, 48, 8);
FIELD(qk_embedding_bag_args, index_count, 56, 8);
FIELD(qk_embedding_bag_args, indices, 64, 8);
FIELD(qk_embedding_bag_args, offsets, 72, 8);
FIELD(qk_embedding_bag_args, sample_weights, 80, 8);
FIELD(qk_embedding_bag_args, y, 88, 8);
FIELD(qk_embedding_bag_args, y_stride, 96, 8);
FIELD(qk_embedding_bag_args, fault, 104, 8);
FIELD(qk_embedding_bag_args, workspace, 112, 8);
FIELD(qk_embedding_bag_args, workspace_size, 120, 8);

STRUCT(qk_gather_args, 56);
FIELD(qk_gather_args, index_type, 4, 4);
FIELD(qk_gather_args, y_type, 8, 4);
FIELD(qk_gather_args, flags, 12, 4);
FIELD(qk_gather_args, index_count, 16, 8);
FIELD(qk_gather_args, indices, 24, 8);
FIELD(qk_gather_args, y, 32, 8);
FIELD(qk_gather_args, y_stride, 40, 8);
FIELD(qk_gather_args, fault, 48, 8);

STRUCT(qk_expert, 48);
FIELD(qk_expert, flags, 4, 4);
FIELD(qk_expert, up, 8, 8);
FIELD(qk_expert, down, 16, 8);
FIELD(qk_expert, gate_bias, 24, 8);
FIELD(qk_expert, up_bias, 32, 8);
FIELD(qk_expert, down_bias, 40, 8);

STRUCT(qk_experts_args, 80);
FIELD(qk_experts_args, count, 4, 4);
FIELD(qk_experts_args, activation, 8, 4);
FIELD(qk_experts_args, flags, 12, 4);
FIELD(qk_experts_args, alpha, 16, 8);
FIELD(qk_experts_args, limit, 24, 8);
FIELD(qk_experts_args, experts, 32, 8);
FIELD(qk_experts_args, up_format, 40, 8);
FIELD(qk_experts_args, down_format, 48, 8);
FIELD(qk_experts_args, block, 56, 8);
FIELD(qk_experts_args, block_size, 64, 8);
FIELD(qk_experts_args, block_flags, 72, 8);

STRUCT(qk_experts_info, 80);
FIELD(qk_experts_info, count, 4, 4);
FIELD(qk_experts_info, activation, 8, 4);
FIELD(qk_experts_info, flags, 12, 4);
FIELD(qk_experts_info, alpha, 16, 8);
FIELD(qk_experts_info, limit, 24, 8);
FIELD(qk_experts_info, block, 32, 8);
FIELD(qk_experts_info, block_size, 40, 8);
FIELD(qk_experts_info, up_biases, 48, 8);
FIELD(qk_experts_info, down_biases, 56, 8);
FIELD(qk_experts_info, hidden_size, 64, 8);
FIELD(qk_experts_info, width, 72, 8);

STRUCT(qk_moe_args, 144);
FIELD(qk_moe_args, x_type, 4, 4);
FIELD(qk_moe_args, y_type, 8, 4);
FIELD(qk_moe_args, weight_type, 12, 4);
FIELD(qk_moe_args, id_type, 16, 4);
FIELD(qk_moe_args, top_k, 20, 4);
FIELD(qk_moe_args, tokens, 24, 8);
FIELD(qk_moe_args, x, 32, 8);
FIELD(qk_moe_args, x_stride, 40, 8);
FIELD(qk_moe_args, ids, 48, 8);
FIELD(qk_moe_args, weights, 56, 8);
FIELD(qk_moe_args, y, 64, 8);
FIELD(qk_moe_args, y_stride, 72, 8);
FIELD(qk_moe_args, addend, 80, 8);
FIELD(qk_moe_args, addend_stride, 88, 8);
FIELD(qk_moe_args, expert_map, 96, 8);
FIELD(qk_moe_args, map_length, 104, 8);
FIELD(qk_moe_args, fault, 112, 8);
FIELD(qk_moe_args, workspace, 120, 8);
FIELD(qk_moe_args, workspace_size, 128, 8);
FIELD(qk_moe_args, flags, 136, 8);
FIELD(qk_moe_args, x_precision, 144, 8);
