// Code generated from qkernels.h by bindings/generate.py. DO NOT EDIT.

pub const QK_VERSION_MAJOR: i32 = 1;
pub const QK_VERSION_MINOR: i32 = 1;
pub const QK_VERSION_PATCH: i32 = 0;
pub const QK_OK: i32 = 0;
pub const QK_INVALID_ARGUMENT: i32 = 1;
pub const QK_UNSUPPORTED: i32 = 2;
pub const QK_OUT_OF_MEMORY: i32 = 3;
pub const QK_DEVICE_UNAVAILABLE: i32 = 4;
pub const QK_CUDA_ERROR: i32 = 5;
pub const QK_INTERNAL_ERROR: i32 = 6;
pub const QK_BAD_INDEX: i32 = 7;
pub const QK_DEVICE_AUTO: i32 = 0;
pub const QK_DEVICE_CPU: i32 = 1;
pub const QK_DEVICE_CUDA: i32 = 2;
pub const QK_CONTEXT_NO_DEPENDENT_LAUNCH: u64 = 1;
pub const QK_CONTEXT_BATCH_INVARIANT: u64 = 2;
pub const QK_NO_SPIN: i64 = -1;
pub const QK_FLOAT16: i32 = 1;
pub const QK_BFLOAT16: i32 = 2;
pub const QK_FLOAT32: i32 = 3;
pub const QK_UINT8: i32 = 4;
pub const QK_INT8: i32 = 5;
pub const QK_INT32: i32 = 6;
pub const QK_INT64: i32 = 7;
pub const QK_FLOAT8_E4M3: i32 = 8;
pub const QK_FLOAT8_E8M0: i32 = 9;
pub const QK_LAYOUT_PLAIN: i32 = 1;
pub const QK_LAYOUT_VECQUANT: i32 = 2;
pub const QK_LAYOUT_GPTQ: i32 = 3;
pub const QK_LAYOUT_AWQ: i32 = 4;
pub const QK_LAYOUT_COMPRESSED_TENSORS: i32 = 5;
pub const QK_LAYOUT_TINYGEMM: i32 = 6;
pub const QK_LAYOUT_ALLSPARK: i32 = 7;
pub const QK_LAYOUT_ALLSPARK_N32K16: i32 = 8;
pub const QK_LAYOUT_QUIP: i32 = 9;
pub const QK_LAYOUT_GGUF: i32 = 10;
pub const QK_LAYOUT_FP8: i32 = 11;
pub const QK_LAYOUT_INT8: i32 = 12;
pub const QK_LAYOUT_MXFP4: i32 = 13;
pub const QK_LAYOUT_NVFP4: i32 = 14;
pub const QK_LAYOUT_BITSANDBYTES: i32 = 15;
pub const QK_CODES_INTEGER: i32 = 0;
pub const QK_CODES_E4M3: i32 = 1;
pub const QK_CODES_E2M1: i32 = 2;
pub const QK_CODES_NF4: i32 = 3;
pub const QK_CODES_FP4: i32 = 4;
pub const QK_CODES_IQ4: i32 = 5;
pub const QK_GGML_Q4_0: i64 = 2;
pub const QK_GGML_Q4_1: i64 = 3;
pub const QK_GGML_Q5_0: i64 = 6;
pub const QK_GGML_Q5_1: i64 = 7;
pub const QK_GGML_Q8_0: i64 = 8;
pub const QK_GGML_Q2_K: i64 = 10;
pub const QK_GGML_Q3_K: i64 = 11;
pub const QK_GGML_Q4_K: i64 = 12;
pub const QK_GGML_Q5_K: i64 = 13;
pub const QK_GGML_Q6_K: i64 = 14;
pub const QK_GGML_IQ4_NL: i64 = 20;
pub const QK_GGML_IQ4_XS: i64 = 23;
pub const QK_GGML_MXFP4: i64 = 39;
pub const QK_ZERO_RULE_NONE: i32 = 1;
pub const QK_ZERO_RULE_WRAP: i32 = 2;
pub const QK_ZERO_RULE_CARRY: i32 = 3;
pub const QK_ZERO_RULE_CARRY3: i32 = 4;
pub const QK_CODEBOOK_E8P12: i32 = 1;
pub const QK_CODEBOOK_E8P12_RVQ3B: i32 = 2;
pub const QK_CODEBOOK_E8P12_RVQ4B: i32 = 3;
pub const QK_PER_CHANNEL: i64 = -1;
pub const QK_BLOCK_EARLY_READS: u64 = 1;
pub const QK_WEIGHTS_GATED: u64 = 1;
pub const QK_CHECKPOINT_IGNORE_ADAPTER: u64 = 1;
pub const QK_SETTING_NONE: i32 = 0;
pub const QK_SETTING_BOOLEAN: i32 = 1;
pub const QK_SETTING_INTEGER: i32 = 2;
pub const QK_SETTING_FLOAT: i32 = 3;
pub const QK_SETTING_TEXT: i32 = 4;
pub const QK_SETTING_LIST: i32 = 5;
pub const QK_SETTING_OBJECT: i32 = 6;
pub const QK_X_PRECISION_FP8: i64 = 1;
pub const QK_X_PRECISION_INT8: i64 = 2;
pub const QK_ENTRY_NONE: i32 = 0;
pub const QK_ENTRY_LAYER: i32 = 1;
pub const QK_ENTRY_TENSOR: i32 = 2;
pub const QK_GEMM_TRANSPOSED: u64 = 1;
pub const QK_ACTIVATION_SILU: i32 = 1;
pub const QK_ACTIVATION_GELU_TANH: i32 = 2;
pub const QK_ACTIVATION_GELU: i32 = 3;
pub const QK_ACTIVATION_SWIGLU_OAI: i32 = 4;
pub const QK_ACTIVATION_RELU2: i32 = 5;
pub const QK_ROWS_FUSED: i32 = 1;
pub const QK_ROWS_TBE: i32 = 2;
pub const QK_POOL_SUM: i32 = 0;
pub const QK_POOL_MEAN: i32 = 1;
pub const QK_POOL_MAX: i32 = 2;
pub const QK_FAULT_NONE: i32 = 0;
pub const QK_FAULT_INDEX: i32 = 1;
pub const QK_FAULT_OFFSET: i32 = 2;
pub const QK_FAULT_MAPPING: i32 = 3;
pub const QK_FAULT_EXPERT: i32 = 4;
pub const QK_FAULT_EXPERT_MAP: i32 = 5;
pub const QK_EXPERT_INTERLEAVED: u32 = 1;
pub const QK_EXPERTS_WEIGHT_ON_INPUT: u32 = 1;
pub const QK_EXPERTS_BIASES: u32 = 2;
pub const QK_PROJECTION_UP: i32 = 1;
pub const QK_PROJECTION_DOWN: i32 = 2;
pub const QK_MOE_UNSUMMED: u64 = 1;

pub type qk_context = c_void;
pub type qk_weights = c_void;
pub type qk_checkpoint = c_void;
pub type qk_embedding_table = c_void;
pub type qk_experts = c_void;
pub type qk_status = i32;
pub type qk_stream = *mut c_void;
pub type qk_device_type = i32;
pub type qk_loop_body = *const c_void;
pub type qk_parallel_for = *const c_void;
pub type qk_dtype = i32;
pub type qk_layout = i32;
pub type qk_code_type = i32;
pub type qk_ggml_type = i64;
pub type qk_zero_rule = i32;
pub type qk_codebook = i32;
pub type qk_setting_kind = i32;
pub type qk_x_precision = i64;
pub type qk_entry_kind = i32;
pub type qk_activation = i32;
pub type qk_row_layout = i32;
pub type qk_pooling = i32;
pub type qk_fault_kind = i32;
pub type qk_projection = i32;

sized_structs! {
    qk_context_options {
        struct_size: u32,
        device_type: i32,
        device_index: i32,
        cpu_threads: i32,
        flags: u64,
        cublas_min_m: i64,
        cpu_spin_microseconds: i64,
        cpu_parallel_for: *const c_void,
        cpu_parallel_user: *mut c_void,
    }
    qk_context_info {
        struct_size: u32,
        device_type: i32,
        device_index: i32,
        processors: i32,
        device_name: *const c_char,
    }
    qk_tensor {
        struct_size: u32,
        dtype: i32,
        name: *const c_char,
        data: *mut c_void,
        rank: i64,
        shape: [i64; 4],
        strides: [i64; 4],
    }
    qk_part {
        struct_size: u32,
        tensor_count: i32,
        tensors: *const qk_tensor,
        first_row: i64,
        row_count: i64,
        first_column: i64,
        column_count: i64,
    }
    qk_weights_format {
        struct_size: u32,
        bits: i32,
        n: i64,
        k: i64,
        group_size: i64,
        groups: i64,
        layout: i32,
        scale_type: i32,
        zero_type: i32,
        offset_type: i32,
        codebook: i32,
        has_transforms: i32,
        residual_scale: f64,
        arrangement: i64,
        flags: u64,
        ggml_type: i64,
        row_size: i64,
        code_type: i32,
        has_row_factors: i32,
    }
    qk_pack_args {
        struct_size: u32,
        layout: i32,
        parts: *const qk_part,
        part_count: i32,
        bits: i32,
        group_size: i64,
        block: *mut c_void,
        block_size: i64,
        block_flags: u64,
        zero_rule: i32,
        codebook: i32,
        residual_scale: f64,
        format: *const qk_weights_format,
        flags: u64,
        ggml_type: i64,
        code_type: i32,
        group_rows: i32,
    }
    qk_quantize_args {
        struct_size: u32,
        bits: i32,
        weight: *const qk_tensor,
        group_size: i64,
        asymmetric: i32,
        scale_type: i32,
        block: *mut c_void,
        block_size: i64,
        block_flags: u64,
        codebook: i32,
        seed: u32,
        flags: u64,
        code_type: i32,
        largest_weight: f32,
    }
    qk_sizes {
        struct_size: u32,
        alignment: i32,
        block_size: i64,
        workspace_size: i64,
    }
    qk_checkpoint_options {
        struct_size: u32,
        strict: i32,
        config: *const c_char,
        config_size: i64,
        flags: u64,
    }
    qk_checkpoint_info {
        struct_size: u32,
        warning_count: i32,
        warnings: *const *const c_char,
        entry_count: i64,
        config: *const c_char,
    }
    qk_setting {
        struct_size: u32,
        kind: i32,
        integer: i64,
        number: f64,
        text: *const c_char,
    }
    qk_entry {
        struct_size: u32,
        kind: i32,
        name: *const c_char,
        type_name: *const c_char,
        dtype: i32,
        layout: i32,
        rank: i64,
        shape: *const i64,
        size: i64,
        x_precision: i64,
    }
    qk_gemm_args {
        struct_size: u32,
        x_type: i32,
        y_type: i32,
        bias_type: i32,
        m: i64,
        x: *const c_void,
        x_stride: i64,
        y: *mut c_void,
        y_stride: i64,
        bias: *const c_void,
        addend: *const c_void,
        addend_stride: i64,
        workspace: *mut c_void,
        workspace_size: i64,
        flags: u64,
        norm_gain: *const c_void,
        norm_eps: f64,
        norm_gain_type: i32,
        activation: i32,
        alpha: f64,
        limit: f64,
        x_precision: i64,
    }
    qk_gemm_plan {
        struct_size: u32,
        launches: i32,
        workspace_size: i64,
        kernel: [c_char; 96],
        x_precision: i64,
    }
    qk_hadamard_args {
        struct_size: u32,
        x_type: i32,
        y_type: i32,
        transposed: i32,
        m: i64,
        length: i64,
        x: *const c_void,
        x_stride: i64,
        y: *mut c_void,
        y_stride: i64,
    }
    qk_embedding_args {
        struct_size: u32,
        layout: i32,
        bits: i64,
        dim: i64,
        rows: *const qk_tensor,
        mapping: *const qk_tensor,
    }
    qk_fault {
        struct_size: u32,
        kind: i32,
        position: i64,
        value: i64,
        feature: i64,
    }
    qk_embedding_bag_args {
        struct_size: u32,
        pooling: i32,
        tables: *const *const qk_embedding_table,
        feature_tables: *const i32,
        table_count: i32,
        feature_count: i32,
        index_type: i32,
        offset_type: i32,
        y_type: i32,
        include_last_offset: i32,
        bag_count: i64,
        index_count: i64,
        indices: *const c_void,
        offsets: *const c_void,
        sample_weights: *const f32,
        y: *mut c_void,
        y_stride: i64,
        fault: *mut qk_fault,
        workspace: *mut c_void,
        workspace_size: i64,
    }
    qk_gather_args {
        struct_size: u32,
        index_type: i32,
        y_type: i32,
        flags: u32,
        index_count: i64,
        indices: *const c_void,
        y: *mut c_void,
        y_stride: i64,
        fault: *mut qk_fault,
    }
    qk_expert {
        struct_size: u32,
        flags: u32,
        up: *const qk_pack_args,
        down: *const qk_pack_args,
        gate_bias: *const qk_tensor,
        up_bias: *const qk_tensor,
        down_bias: *const qk_tensor,
    }
    qk_experts_args {
        struct_size: u32,
        count: i32,
        activation: i32,
        flags: u32,
        alpha: f64,
        limit: f64,
        experts: *const qk_expert,
        up_format: *const qk_weights_format,
        down_format: *const qk_weights_format,
        block: *mut c_void,
        block_size: i64,
        block_flags: u64,
    }
    qk_experts_info {
        struct_size: u32,
        count: i32,
        activation: i32,
        flags: u32,
        alpha: f64,
        limit: f64,
        block: *const c_void,
        block_size: i64,
        up_biases: *const f32,
        down_biases: *const f32,
        hidden_size: i64,
        width: i64,
    }
    qk_moe_args {
        struct_size: u32,
        x_type: i32,
        y_type: i32,
        weight_type: i32,
        id_type: i32,
        top_k: i32,
        tokens: i64,
        x: *const c_void,
        x_stride: i64,
        ids: *const c_void,
        weights: *const c_void,
        y: *mut c_void,
        y_stride: i64,
        addend: *const c_void,
        addend_stride: i64,
        expert_map: *const i32,
        map_length: i64,
        fault: *mut qk_fault,
        workspace: *mut c_void,
        workspace_size: i64,
        flags: u64,
        x_precision: i64,
    }
}

functions! {
    qk_version() -> i32;
    qk_status_string(status: i32) -> *const c_char;
    qk_last_error() -> *const c_char;
    qk_create(options: *const qk_context_options, context: *mut *mut qk_context) -> i32;
    qk_destroy(context: *mut qk_context) -> i32;
    qk_get_context_info(context: *const qk_context, info: *mut qk_context_info) -> i32;
    qk_allocate(context: *mut qk_context, size: i64, memory: *mut *mut c_void) -> i32;
    qk_free(context: *mut qk_context, memory: *mut c_void) -> i32;
    qk_copy(context: *mut qk_context, destination: *mut c_void, source: *const c_void, size: i64, stream: *mut c_void) -> i32;
    qk_create_stream(context: *mut qk_context, stream: *mut *mut c_void) -> i32;
    qk_destroy_stream(context: *mut qk_context, stream: *mut c_void) -> i32;
    qk_synchronize(context: *mut qk_context, stream: *mut c_void) -> i32;
    qk_wait(context: *mut qk_context, stream: *mut c_void) -> i32;
    qk_report_faults(context: *mut qk_context, stream: *mut c_void) -> i32;
    qk_pack_weights(context: *mut qk_context, args: *const qk_pack_args, stream: *mut c_void, weights: *mut *mut qk_weights) -> i32;
    qk_plan_pack(context: *mut qk_context, args: *const qk_pack_args, stream: *mut c_void, format: *mut qk_weights_format, block_size: *mut i64) -> i32;
    qk_quantize_weights(context: *mut qk_context, args: *const qk_quantize_args, stream: *mut c_void, weights: *mut *mut qk_weights) -> i32;
    qk_attach_weights(context: *mut qk_context, block: *const c_void, block_size: i64, block_flags: u64, stream: *mut c_void, weights: *mut *mut qk_weights) -> i32;
    qk_attach_weights_as(context: *mut qk_context, format: *const qk_weights_format, block: *const c_void, block_size: i64, block_flags: u64, stream: *mut c_void, weights: *mut *mut qk_weights) -> i32;
    qk_destroy_weights(weights: *mut qk_weights) -> i32;
    qk_get_block(weights: *const qk_weights, block: *mut *const c_void, block_size: *mut i64) -> i32;
    qk_get_weights_format(weights: *const qk_weights, format: *mut qk_weights_format) -> i32;
    qk_unpack_weights(weights: *const qk_weights, tensors: *const qk_tensor, tensor_count: i32, stream: *mut c_void) -> i32;
    qk_dequantize(weights: *const qk_weights, out: *const qk_tensor, stream: *mut c_void) -> i32;
    qk_query_sizes(context: *const qk_context, format: *const qk_weights_format, max_m: i64, sizes: *mut qk_sizes) -> i32;
    qk_open_checkpoint(path: *const c_char, options: *const qk_checkpoint_options, checkpoint: *mut *mut qk_checkpoint) -> i32;
    qk_attach_checkpoint(context: *mut qk_context, base: *const qk_checkpoint, tensors: *const qk_tensor, tensor_count: i32, stream: *mut c_void, checkpoint: *mut *mut qk_checkpoint) -> i32;
    qk_close_checkpoint(checkpoint: *mut qk_checkpoint) -> i32;
    qk_get_checkpoint_info(checkpoint: *const qk_checkpoint, info: *mut qk_checkpoint_info) -> i32;
    qk_get_setting(checkpoint: *const qk_checkpoint, name: *const c_char, setting: *mut qk_setting) -> i32;
    qk_get_entry(checkpoint: *const qk_checkpoint, index: i64, entry: *mut qk_entry) -> i32;
    qk_find_entry(checkpoint: *const qk_checkpoint, name: *const c_char, entry: *mut qk_entry) -> i32;
    qk_describe_layers(checkpoint: *const qk_checkpoint, names: *const *const c_char, count: i32, parts: *mut qk_part, args: *mut qk_pack_args) -> i32;
    qk_describe_tensor(checkpoint: *const qk_checkpoint, name: *const c_char, tensor: *mut qk_tensor) -> i32;
    qk_release_entry(checkpoint: *const qk_checkpoint, name: *const c_char) -> i32;
    qk_gemm(weights: *const qk_weights, args: *const qk_gemm_args, stream: *mut c_void) -> i32;
    qk_gemm_w4a16(weights: *const qk_weights, dtype: i32, m: i64, x: *const c_void, bias: *const c_void, y: *mut c_void, stream: *mut c_void) -> i32;
    qk_gemm_w8a16(weights: *const qk_weights, dtype: i32, m: i64, x: *const c_void, bias: *const c_void, y: *mut c_void, stream: *mut c_void) -> i32;
    qk_matvec_e8p(weights: *const qk_weights, dtype: i32, m: i64, x: *const c_void, bias: *const c_void, y: *mut c_void, stream: *mut c_void) -> i32;
    qk_plan_gemm(weights: *const qk_weights, args: *const qk_gemm_args, plan: *mut qk_gemm_plan) -> i32;
    qk_hadamard(context: *mut qk_context, args: *const qk_hadamard_args, stream: *mut c_void) -> i32;
    qk_quantize_embedding(context: *mut qk_context, args: *const qk_embedding_args, weight: *const qk_tensor, stream: *mut c_void) -> i32;
    qk_attach_embedding(context: *mut qk_context, args: *const qk_embedding_args, table: *mut *mut qk_embedding_table) -> i32;
    qk_destroy_embedding(table: *mut qk_embedding_table) -> i32;
    qk_dequantize_embedding(table: *const qk_embedding_table, out: *const qk_tensor, stream: *mut c_void) -> i32;
    qk_embedding_bag(args: *const qk_embedding_bag_args, stream: *mut c_void) -> i32;
    qk_embedding_bag_4bit(table: *const qk_embedding_table, bag_count: i64, index_count: i64, indices: *const i64, offsets: *const i64, sample_weights: *const f32, y: *mut f32, stream: *mut c_void) -> i32;
    qk_embedding_bag_8bit(table: *const qk_embedding_table, bag_count: i64, index_count: i64, indices: *const i64, offsets: *const i64, sample_weights: *const f32, y: *mut f32, stream: *mut c_void) -> i32;
    qk_query_bag_workspace(args: *const qk_embedding_bag_args, workspace_size: *mut i64) -> i32;
    qk_gather_rows(weights: *const qk_weights, args: *const qk_gather_args, stream: *mut c_void) -> i32;
    qk_pack_experts(context: *mut qk_context, args: *const qk_experts_args, stream: *mut c_void, experts: *mut *mut qk_experts) -> i32;
    qk_plan_experts(context: *mut qk_context, args: *const qk_experts_args, stream: *mut c_void, up_format: *mut qk_weights_format, down_format: *mut qk_weights_format) -> i32;
    qk_pack_expert(experts: *mut qk_experts, index: i32, expert: *const qk_expert, stream: *mut c_void) -> i32;
    qk_attach_experts(context: *mut qk_context, args: *const qk_experts_args, stream: *mut c_void, experts: *mut *mut qk_experts) -> i32;
    qk_destroy_experts(experts: *mut qk_experts) -> i32;
    qk_get_experts_info(experts: *const qk_experts, info: *mut qk_experts_info) -> i32;
    qk_get_expert_weights(experts: *const qk_experts, index: i32, projection: i32, weights: *mut *mut qk_weights) -> i32;
    qk_query_experts_sizes(context: *const qk_context, args: *const qk_experts_args, max_tokens: i64, top_k: i32, sizes: *mut qk_sizes) -> i32;
    qk_moe(experts: *const qk_experts, args: *const qk_moe_args, stream: *mut c_void) -> i32;
    qk_plan_moe(experts: *const qk_experts, args: *const qk_moe_args, plan: *mut qk_gemm_plan) -> i32;
}
