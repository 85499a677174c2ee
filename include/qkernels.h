/* qkernels: products with quantized weights, and quantized embeddings, on CUDA devices and CPUs.
 *
 * Every program starts with qk_create, which opens a device. Then:
 *
 *   to multiply          qk_pack_weights or qk_quantize_weights once, then qk_gemm
 *   to load a model      qk_open_checkpoint, then qk_describe_layers and qk_pack_weights
 *   to run experts       qk_pack_experts once, then qk_moe
 *   to pool embeddings   qk_attach_embedding once, then qk_embedding_bag
 *
 * A product is y = x * W^T. The weights W have n rows (outputs) and k columns (inputs), and x has m
 * rows. A quantized weight is stored as a small *code*, and a *group* of columns in a row shares a
 * scale. A *layout* is the way in which a checkpoint arranges those in its tensors.
 *
 * Rules that hold for every call:
 *
 * Failure   A call that fails returns a status other than QK_OK and makes no handle, and
 *           qk_last_error() names the argument, its value and the rule. Bad arguments, including
 *           unknown constants and flags, are refused before anything is written or enqueued, and
 *           the context stays usable. A pointer may be NULL only where its comment says so. The
 *           library never prints, aborts or throws.
 * Owners    A call that makes a handle, memory or a stream returns it in its last argument. The
 *           caller destroys it, once, when no other thread is using it. Structs, names and lists
 *           are read before a call returns. The library never frees the caller's memory.
 * Structs   Zero a struct, set struct_size to its sizeof, then set the fields you need. In every
 *           field, zero is either the default or refused. A struct that the library fills needs its
 *           struct_size too. Structs have no padding, and grow only at their end, in multiples of 8
 *           bytes. If yours is longer than the library knows, the unknown tail must be zero, or the
 *           call is QK_UNSUPPORTED; in a struct that the library fills, it zeroes that tail. The
 *           elements of an array of structs lie struct_size bytes apart.
 * Units     Sizes are in bytes. Shapes and strides are in elements. Pointers to elements need only
 *           the alignment of one element. *Device memory* is host memory for a CPU context. For a
 *           CUDA context it is memory of that GPU, or managed or pinned memory.
 * Threads   Any number of threads and streams may share a context and the handles made with it. The
 *           calling thread's current CUDA device is left as it was found.
 * Streams   Calls that do work are of two kinds, which their comments name.
 *           A *compute* call only enqueues work on its stream, and may be captured in a CUDA graph.
 *           Keep its weights and buffers alive until that work has run.
 *           A *blocking* call starts after the work already in its stream, returns when it is
 *           complete, and keeps no pointer to its sources. It is refused while its stream is
 *           capturing. It does not synchronize the whole device, with one exception: the first call
 *           that makes weights of a number format, such as 4-bit integers, in a context loads that
 *           format's kernels, which may wait for the device and is refused during a capture.
 *           NULL is the default stream. A blocking call that touches only pageable host memory does
 *           not wait for that stream. Calls that take no stream leave no work running.
 *           A CPU context ignores streams, and its calls are complete when they return.
 * Limits    n and k are at most 2^27, or 2^22 in a whole QuIP# layer, and m at most 2^31 - 1. A
 *           table has at most 2^31 - 1 rows, less than 2^31 bytes apart, of at most 2^20 columns.
 *           One call pools at most 2^30 bags and 2^32 indices. A list has at most 64 tensors, or
 *           2^16 parts, tables or features. No buffer spans more than 2^56 bytes. qk_experts and
 *           qk_checkpoint have limits of their own. */

#ifndef QKERNELS_H
#define QKERNELS_H

#include <stdint.h>

#if defined(__GNUC__)
#define QK_API __attribute__((visibility("default")))
#else
#define QK_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Versions and errors ---------------------------------------------------------------- */

#define QK_VERSION_MAJOR 1
#define QK_VERSION_MINOR 1
#define QK_VERSION_PATCH 0

typedef int32_t qk_status;
enum {
  QK_OK = 0,
  QK_INVALID_ARGUMENT = 1,   /* the call breaks a rule of this header */
  QK_UNSUPPORTED = 2,        /* the call makes sense, but this release or build cannot do it */
  QK_OUT_OF_MEMORY = 3,      /* on the host or the device */
  QK_DEVICE_UNAVAILABLE = 4, /* no such device, no driver, an old driver or an old card */
  QK_CUDA_ERROR = 5,         /* CUDA failed, possibly in earlier work on the device */
  QK_INTERNAL_ERROR = 6,     /* a fault in the library */
  QK_BAD_INDEX = 7           /* a compute call ran, but skipped a bad index or offset */
};

/* The version of the loaded library: 10000 * major + 100 * minor + patch. */
QK_API int32_t qk_version(void);

/* The name of a status, such as "QK_INVALID_ARGUMENT". The text is static, and never NULL. */
QK_API const char *qk_status_string(qk_status status);

/* Why this thread's latest failed call failed, or "" if none has. The text is valid until the
 * thread's next failure. */
QK_API const char *qk_last_error(void);

/* ---- Contexts --------------------------------------------------------------------------- */

/* One GPU with its pool of workspaces, or the CPU with its threads. */
typedef struct qk_context qk_context;

/* The same type as cudaStream_t and CUstream. */
typedef struct CUstream_st *qk_stream;

typedef int32_t qk_device_type;
enum {
  /* The GPU if the machine has one and the library was built with CUDA, else the CPU. A GPU that
   * cannot be used, for example because its driver is too old, is an error: nothing falls back to
   * the CPU. */
  QK_DEVICE_AUTO = 0,
  QK_DEVICE_CPU = 1,
  QK_DEVICE_CUDA = 2
};

enum {
  /* Turns programmatic dependent launch off, so that no kernel starts while the one before it in
   * the stream is still running. */
  QK_CONTEXT_NO_DEPENDENT_LAUNCH = 1,
  /* Each row of a result has the same bits whatever m is and whatever the other rows hold, at some
   * cost in speed. cuBLAS does not promise that, so cublas_min_m must be 0. */
  QK_CONTEXT_BATCH_INVARIANT = 2
};

enum {
  QK_NO_SPIN = -1 /* the cpu_spin_microseconds of threads that sleep as soon as they are idle */
};

/* Does the work of the indices from `begin` up to `end`. */
typedef void (*qk_loop_body)(int64_t begin, int64_t end, void *data);

/* Calls body(a, b, data) for ranges that cover `begin` up to `end` once, each of `grain` indices or
 * more, and returns when they all have. They may run on any threads, at once or in turn. */
typedef void (*qk_parallel_for)(int64_t begin, int64_t end, int64_t grain, qk_loop_body body,
                                void *data, void *user);

typedef struct qk_context_options {
  uint32_t struct_size;
  qk_device_type device_type;
  int32_t device_index; /* the CUDA ordinal */
  /* The threads of a CPU context, counting the caller; at most 1024. 0: one for each CPU that the
   * process may use, within its control group's quota. */
  int32_t cpu_threads;
  uint64_t flags; /* QK_CONTEXT_* */
  /* From this m upward, a CUDA context dequantizes the weights into the workspace and calls cuBLAS.
   * qk_create loads cuBLAS only if this is set. 0: never. */
  int64_t cublas_min_m;
  /* How long a CPU context's threads stay awake for more work: up to a second, or QK_NO_SPIN.
   * 0: 200 microseconds. */
  int64_t cpu_spin_microseconds;
  /* Lends a CPU context the caller's own threads, so that it starts none; or NULL. The function
   * gets cpu_parallel_user as its `user`, and loops of at most cpu_threads indices. Any thread that
   * calls the library may call it, for as long as the context or a handle made with it lives. It is
   * never called in the child of a fork. */
  qk_parallel_for cpu_parallel_for;
  void *cpu_parallel_user;
} qk_context_options;

typedef struct qk_context_info {
  uint32_t struct_size;
  qk_device_type device_type; /* QK_DEVICE_CPU or QK_DEVICE_CUDA */
  int32_t device_index;
  int32_t processors;      /* multiprocessors of a GPU, or threads of a CPU context */
  const char *device_name; /* valid until qk_destroy */
} qk_context_info;

/* Creates a context, for qk_destroy. NULL options are the defaults. Returns QK_DEVICE_UNAVAILABLE
 * if the device cannot be used, and QK_UNSUPPORTED if cuBLAS is asked for and is missing. */
QK_API qk_status qk_create(const qk_context_options *options, qk_context **context);

/* Destroys the handle; NULL is allowed. Weights, experts and tables that were made with it remain
 * usable. Destroying the last of all those handles waits for work on the device. */
QK_API qk_status qk_destroy(qk_context *context);

/* Fills `info`. */
QK_API qk_status qk_get_context_info(const qk_context *context, qk_context_info *info);

/* ---- Memory and streams, for callers with no CUDA binding -------------------------------- */

/* Allocates device memory, aligned to 256 bytes, for qk_free. A size of 0 gives NULL. */
QK_API qk_status qk_allocate(qk_context *context, int64_t size, void **memory);

/* Frees memory from qk_allocate on this context, after waiting for work on the device. `memory`
 * may be NULL. */
QK_API qk_status qk_free(qk_context *context, void *memory);

/* Copies between host and device memory, in any direction, in the order of `stream`. Call
 * qk_synchronize before the host reads `destination` or changes `source`. The two must not overlap.
 * With a size of 0 they may be NULL. */
QK_API qk_status qk_copy(qk_context *context, void *destination, const void *source, int64_t size,
                         qk_stream stream);

/* Creates a stream, for qk_destroy_stream, that does not synchronize with the default one. A CPU
 * context gives NULL. Calls take any other stream of the context's device just as well. */
QK_API qk_status qk_create_stream(qk_context *context, qk_stream *stream);

/* Destroys a stream once its work is complete, without waiting for that. `stream` may be NULL. */
QK_API qk_status qk_destroy_stream(qk_context *context, qk_stream stream);

/* Waits for the work in `stream` as qk_wait does, and then calls qk_report_faults. */
QK_API qk_status qk_synchronize(qk_context *context, qk_stream stream);

/* Waits for the work in `stream`, and reports any failure of it other than QK_BAD_INDEX. */
QK_API qk_status qk_wait(qk_context *context, qk_stream stream);

/* Returns QK_BAD_INDEX if a compute call has met a bad index and was given no qk_fault to record it
 * in. It covers the calls that have already run and that either this thread made or were in
 * `stream`. A call that was captured in a graph, or whose thread has ended, is reported to any
 * thread. Each fault is reported once. This never waits, and is allowed during a capture. */
QK_API qk_status qk_report_faults(qk_context *context, qk_stream stream);

/* ---- Tensors ---------------------------------------------------------------------------- */

typedef int32_t qk_dtype;
enum {
  QK_FLOAT16 = 1,
  QK_BFLOAT16 = 2,
  QK_FLOAT32 = 3,
  QK_UINT8 = 4,
  QK_INT8 = 5,
  QK_INT32 = 6,
  QK_INT64 = 7,
  QK_FLOAT8_E4M3 = 8, /* "fn": with no infinity */
  QK_FLOAT8_E8M0 = 9  /* 2^(byte - 127) */
};

/* A view of the caller's memory. In a blocking call it may be host or device memory, and the
 * library finds out which. */
typedef struct qk_tensor {
  uint32_t struct_size;
  qk_dtype dtype;
  const char *name;   /* its name in the layout, such as "scales"; needed only in a list */
  void *data;         /* written only where a call says so */
  int64_t rank;       /* at most 4 */
  int64_t shape[4];   /* positive, up to the rank */
  int64_t strides[4]; /* not negative; all zero: dense, with the last dimension fastest */
} qk_tensor;

/* ---- Weights ---------------------------------------------------------------------------- */

/* A quantized matrix W of n rows (outputs) and k columns (inputs), packed for one device.
 *
 * The packed form is one *block* of memory with no pointers inside. The library allocates it,
 * unless the caller gives one when packing. A block may be copied anywhere and used again through
 * qk_attach_weights, but only by the same build of the library. To store weights, store the tensors
 * that qk_unpack_weights gives. */
typedef struct qk_weights qk_weights;

typedef int32_t qk_layout;
enum {
  /* W[i, j] = scales[i, g] * (codes[i, j] - zeros[i, g]) + offsets[i, g], where g is g_idx[j],
   * or else j / group_size.
   *
   *   "codes"    uint8 [n, k], one code a byte
   *   "scales"   float16, bfloat16 or float32 [n, groups]
   *   "zeros"    optional; any type [n, groups], in code steps; by default 2^(bits - 1)
   *   "offsets"  optional; float16, bfloat16 or float32 [n, groups]
   *   "g_idx"    optional; int32 or int64 [k]
   *
   * It needs `bits`, which in this layout may also be 5 or 6. It needs `group_size` unless there is
   * a single group, or a g_idx, which overrides it.
   *
   * With a `code_type` other than integers, there are no zeros or offsets, and
   * W[i, j] = row_factors[i] * scales[i, g] * value(codes[i, j]). 4-bit codes may then have 8-bit
   * floats as their scales, and only with those may there be
   *
   *   "row_factors"  optional; float32 [n, 1] */
  QK_LAYOUT_PLAIN = 1,
  /* Other projects' layouts, under their own tensor names, which docs/layouts.md lists. A "bias"
   * among the tensors is only checked: the bias is an argument of qk_gemm. */
  QK_LAYOUT_VECQUANT = 2,           /* needs `bits` */
  QK_LAYOUT_GPTQ = 3,               /* needs `bits`, `zero_rule` and, as above, `group_size` */
  QK_LAYOUT_AWQ = 4,                /* its "gemm" version */
  QK_LAYOUT_COMPRESSED_TENSORS = 5, /* "pack-quantized"; needs `bits` */
  QK_LAYOUT_TINYGEMM = 6,           /* PyTorch's int4, as bytes or as NVIDIA tiles */
  QK_LAYOUT_ALLSPARK = 7,
  QK_LAYOUT_ALLSPARK_N32K16 = 8, /* its rows are padded to 32: give the part's row_count */
  /* QuIP#'s matrix C, which needs `codebook`. It is one of these two tensors:
   *
   *   "Qidxs"  int64 [n, k * bits / 64], as in its checkpoints
   *   "codes"  int32 [n, k / 8]: a code in the low half, and its residual's in the high half
   *
   * Alone, C is the weights, and its columns may be sharded in multiples of 8. With "SU" and "SV",
   * the tensors are a *whole layer*, which can be neither sharded nor stacked. With U as in
   * qk_hadamard,
   *
   *   W = diag(fuse_scales * Wscale * SV) * U * C * U^T * diag(SU / scaleWH),
   *
   * and fuse_scales also multiplies the bias of a product that is not transposed.
   *
   *   "SU", "scaleWH"  floats [k]; the second is optional
   *   "SV"             floats [n]
   *   "Wscale"         optional; one float
   *   "fuse_scales"    optional; floats [parts] with "fuse_sizes", or else [n]
   *   "fuse_sizes"     optional; int32 or int64 [parts], the rows of each fused projection */
  QK_LAYOUT_QUIP = 9,
  /* One tensor, "weight": uint8 [n, bytes of a row], as a GGUF file has it. It needs `ggml_type`.
   *
   * Weights made of whole ggml blocks unpack to the same bytes. A shard whose columns cut through a
   * ggml block is just as exact, but is kept with the larger scales of the plain layout, and
   * unpacks to that layout. */
  QK_LAYOUT_GGUF = 10,
  /* Layouts whose tensors docs/formats.md lists. In FP8 and INT8, one scale serves the whole
   * tensor, a row, or a rectangle of `group_rows` rows by `group_size` columns. */
  QK_LAYOUT_FP8 = 11,
  QK_LAYOUT_INT8 = 12,
  QK_LAYOUT_MXFP4 = 13,
  QK_LAYOUT_NVFP4 = 14,
  QK_LAYOUT_BITSANDBYTES = 15 /* NF4 and FP4 */
};

/* What the codes of the plain layout mean. docs/formats.md lists their values. */
typedef int32_t qk_code_type;
enum {
  QK_CODES_INTEGER = 0,
  QK_CODES_E4M3 = 1, /* FP8. Its NaNs are refused */
  QK_CODES_E2M1 = 2, /* of MXFP4 and NVFP4 */
  QK_CODES_NF4 = 3,
  QK_CODES_FP4 = 4, /* bitsandbytes' table, which is not E2M1 */
  QK_CODES_IQ4 = 5  /* the table of GGUF's IQ4_NL and IQ4_XS */
};

/* The types of GGUF that the library computes, under ggml's own numbers. It has 64 bits only so
 * that structs need no padding. */
typedef int64_t qk_ggml_type;
enum {
  QK_GGML_Q4_0 = 2,
  QK_GGML_Q4_1 = 3,
  QK_GGML_Q5_0 = 6,
  QK_GGML_Q5_1 = 7,
  QK_GGML_Q8_0 = 8,
  QK_GGML_Q2_K = 10,
  QK_GGML_Q3_K = 11,
  QK_GGML_Q4_K = 12,
  QK_GGML_Q5_K = 13,
  QK_GGML_Q6_K = 14,
  QK_GGML_IQ4_NL = 20,
  QK_GGML_IQ4_XS = 23,
  QK_GGML_MXFP4 = 39
};

/* How to get a zero point from the field f that a GPTQ checkpoint stores in "qzeros". The tensors
 * do not reveal this, so there is no default; qk_describe_layers takes it from the folder's
 * config. */
typedef int32_t qk_zero_rule;
enum {
  QK_ZERO_RULE_NONE = 1,  /* f: version 2 */
  QK_ZERO_RULE_WRAP = 2,  /* (f + 1) % 2^bits: AutoGPTQ, and GPTQModel 7 on at 3 bits */
  QK_ZERO_RULE_CARRY = 3, /* version 1 from GPTQModel, at 2, 4 and 8 bits */
  QK_ZERO_RULE_CARRY3 = 4 /* version 1 from GPTQModel before 7, at 3 bits */
};

/* QuIP#'s codebooks, in which one code stands for eight weights of a row. 0: integer codes. */
typedef int32_t qk_codebook;
enum {
  QK_CODEBOOK_E8P12 = 1,       /* 2 bits a weight */
  QK_CODEBOOK_E8P12_RVQ3B = 2, /* 3 bits: E8P12 and a residual */
  QK_CODEBOOK_E8P12_RVQ4B = 3  /* 4 bits */
};

enum {
  QK_PER_CHANNEL = -1 /* the group_size of one group a row */
};

enum {
  /* Lets a product start reading the caller's block while the kernel before it in the stream is
   * still running, which is faster. Set it only if no work that writes the block can still be
   * running when a product is enqueued or replayed. Blocks that the library allocates are always
   * read early. */
  QK_BLOCK_EARLY_READS = 1
};

enum {
  /* W holds an MLP's gate projection and then its up projection, each of n / 2 rows. Its products
   * need an activation, which combines the two. Packing takes the gate's parts followed by up's, or
   * one part that has both. Biases, unpacking and every other call number the rows in that
   * order. */
  QK_WEIGHTS_GATED = 1
};

/* One matrix of a checkpoint, or a shard of it. The tensors always describe the whole matrix, and
 * the ranges choose rows and columns of W, however the tensors pack them. */
typedef struct qk_part {
  uint32_t struct_size;
  int32_t tensor_count;
  const qk_tensor *tensors;
  int64_t first_row;
  int64_t row_count; /* 0: up to the last row */
  int64_t first_column;
  int64_t column_count; /* 0: up to the last column */
} qk_part;

/* The shape of some weights, and the types of their codes and scales. qk_get_weights_format and
 * qk_plan_pack fill it. For qk_query_sizes, a caller may fill it by hand. */
typedef struct qk_weights_format {
  uint32_t struct_size;
  int32_t bits;
  int64_t n;
  int64_t k;
  int64_t group_size;   /* a size, QK_PER_CHANNEL, or 0 for groups that only a g_idx can describe */
  int64_t groups;       /* qk_query_sizes reads this only when group_size is 0 */
  qk_layout layout;     /* the layout that qk_unpack_weights writes; qk_query_sizes ignores it */
  qk_dtype scale_type;  /* 0 with a codebook */
  qk_dtype zero_type;   /* QK_UINT8, or 0 for no zero points */
  qk_dtype offset_type; /* 0: no offsets */
  qk_codebook codebook;
  int32_t has_transforms; /* 1: a whole QuIP# layer */
  double residual_scale;  /* 0: no residual */
  /* Private to one build of the library: pass on the value that the library gave. It tells of
   * irregular groups, of weights that may differ in size by over 2^28, and of FP8 scales in blocks,
   * and is otherwise 0. qk_query_sizes ignores it. */
  int64_t arrangement;
  uint64_t flags; /* QK_WEIGHTS_* */
  /* Not 0 for whole ggml blocks, which unpack to QK_LAYOUT_GGUF. qk_query_sizes then reads only
   * this, n, k and flags. */
  qk_ggml_type ggml_type;
  int64_t row_size; /* bytes in a row of that layout, else 0; the library never reads it */
  qk_code_type code_type;
  int32_t has_row_factors; /* 1 or 0 */
} qk_weights_format;

typedef struct qk_pack_args {
  uint32_t struct_size;
  qk_layout layout;
  const qk_part *parts; /* stacked by rows; all must group their columns in the same way */
  int32_t part_count;
  int32_t bits;       /* 2, 3, 4 or 8; this and the next may be 0 where the layout tells them */
  int64_t group_size; /* columns that share a scale, or QK_PER_CHANNEL; the last may be short */
  /* Device memory, sized and aligned as qk_query_sizes says, that the caller keeps alive while the
   * weights are in use. NULL, with a block_size of 0: the library allocates the block. */
  void *block;
  int64_t block_size;
  uint64_t block_flags;   /* QK_BLOCK_* */
  qk_zero_rule zero_rule; /* for QK_LAYOUT_GPTQ, else 0 */
  qk_codebook codebook;   /* for QK_LAYOUT_QUIP, else 0 */
  double residual_scale;  /* divides a codebook's residual; 0 or less: the codebook's default */
  /* NULL: the weights get the narrowest format that holds the tensors, which can depend on their
   * values. Otherwise they get exactly this one. It may add zero points or offsets, or widen a type
   * to float32. Tensors that do not fit it are refused. FP8 in blocks takes FP8 x only if the
   * format was planned for such tensors. */
  const qk_weights_format *format;
  uint64_t flags;         /* QK_WEIGHTS_* */
  qk_ggml_type ggml_type; /* for QK_LAYOUT_GGUF, else 0 */
  qk_code_type code_type; /* for QK_LAYOUT_PLAIN, else 0 */
  int32_t group_rows;     /* for FP8 and INT8: rows that share a scale; the last may be short */
} qk_pack_args;

/* Blocking. Packs quantized tensors without changing their values, from host or device memory, and
 * makes a handle for qk_destroy_weights. On any bad input, including a bad value in a tensor, the
 * caller's block is left unchanged.
 *
 * Packing into a block that is in use replaces its weights. If the qk_weights_format stays the
 * same, existing handles and captured graphs compute with the new ones; set args->format to make
 * sure of that. If the format changes, the old handles refuse every call that would read the block.
 * A graph cannot refuse, so while a handle that a graph has captured is alive, a change of format
 * is refused. */
QK_API qk_status qk_pack_weights(qk_context *context, const qk_pack_args *args, qk_stream stream,
                                 qk_weights **weights);

/* Blocking. Tells the format and the exact block_size that qk_pack_weights would give, without
 * reading the codes or args->block. Either result may be NULL. */
QK_API qk_status qk_plan_pack(qk_context *context, const qk_pack_args *args, qk_stream stream,
                              qk_weights_format *format, int64_t *block_size);

typedef struct qk_quantize_args {
  uint32_t struct_size;
  int32_t bits;            /* 2, 3, 4 or 8; it may be 0 with a codebook or a code_type */
  const qk_tensor *weight; /* float16, bfloat16 or float32 [n, k]; every value finite */
  int64_t group_size;      /* as in qk_pack_args */
  int32_t asymmetric;      /* 1: each group gets a zero point; 0: it is 2^(bits - 1) */
  qk_dtype scale_type;     /* 0: the type of `weight` */
  void *block;             /* these three as in qk_pack_args */
  int64_t block_size;
  uint64_t block_flags;
  /* A codebook makes a whole QuIP# layer, with random signs drawn from the seed. n and k must then
   * be lengths that qk_hadamard takes, and group_size, asymmetric and scale_type must be 0. */
  qk_codebook codebook;
  uint32_t seed;
  uint64_t flags; /* QK_WEIGHTS_* */
  /* For MXFP4, give QK_CODES_E2M1, a group_size of 32 and a scale_type of QK_FLOAT8_E8M0. For
   * NVFP4, give QK_CODES_E2M1, 16 and QK_FLOAT8_E4M3. */
  qk_code_type code_type;
  /* With E4M3 scales, the whole matrix also gets one global scale: a power of two that suits
   * weights up to this magnitude. Give matrices the same value to give them the same global scale.
   * 0: the largest magnitude in `weight`. */
  float largest_weight;
} qk_quantize_args;

/* Blocking. Rounds floats, from host or device memory, to the nearest codes, and packs them as
 * qk_pack_weights does. For each group it tries several ranges, up to the group's extremes, and
 * takes the one with the least squared error. A whole QuIP# layer gets one scale, chosen in the
 * same way on a sample of its weights. */
QK_API qk_status qk_quantize_weights(qk_context *context, const qk_quantize_args *args,
                                     qk_stream stream, qk_weights **weights);

/* Blocking. Makes a handle, for qk_destroy_weights, on a block that the caller has copied to device
 * memory. The weights are used in place, so the caller keeps the block alive and aligned, as in
 * qk_pack_args. Only the block's header is checked. A block from another build, or for another type
 * of device, is refused. */
QK_API qk_status qk_attach_weights(qk_context *context, const void *block, int64_t block_size,
                                   uint64_t block_flags, qk_stream stream, qk_weights **weights);

/* qk_attach_weights for a caller who knows the block's format, which must come from
 * qk_get_weights_format in this build. It does not read the block, so it cannot detect a wrong
 * format. It neither waits for the stream nor enqueues work, and is allowed during a capture. */
QK_API qk_status qk_attach_weights_as(qk_context *context, const qk_weights_format *format,
                                      const void *block, int64_t block_size, uint64_t block_flags,
                                      qk_stream stream, qk_weights **weights);

/* Destroys the handle; NULL is allowed. If the library allocated the block, this waits for work on
 * the device and frees it. */
QK_API qk_status qk_destroy_weights(qk_weights *weights);

/* Tells where the block lies in device memory, and how large it is. A block that the library
 * allocated lasts as long as the handle. Either result may be NULL. */
QK_API qk_status qk_get_block(const qk_weights *weights, const void **block, int64_t *block_size);

/* Fills `format`. Zero points are kept as QK_UINT8. If any zero point was fractional or outside the
 * range of the codes, the remainders have moved into float32 offsets. If all zero points were
 * 2^(bits - 1), they have been dropped, unless they came from the plain layout or from
 * qk_quantize_weights. */
QK_API qk_status qk_get_weights_format(const qk_weights *weights, qk_weights_format *format);

/* Blocking. Writes the weights back out, in the layout that qk_get_weights_format names. The list
 * has the tensors that you want, by name, in host or device memory, with the types and shapes that
 * the format gives; "g_idx" is int32. Packing all of them gives the same weights again.
 *
 * With a codebook the tensors are "codes" and, for a whole layer, float32 "SU" [k], "SV" [n] and
 * "fuse_scales" [n]. With a ggml_type there is only "weight". The tensors must not overlap, and one
 * that lies on another GPU must be dense. */
QK_API qk_status qk_unpack_weights(const qk_weights *weights, const qk_tensor *tensors,
                                   int32_t tensor_count, qk_stream stream);

/* Compute. Writes W to `out`: float16, bfloat16 or float32 [n, k] in device memory, with any
 * strides under which its rows, or its columns, do not interleave. Each value is computed in
 * float32, which is exact for 16-bit scales without offsets, and then rounded to the type of `out`.
 * A whole QuIP# layer gives the W that it multiplies by, and borrows 8 * n * k bytes from the
 * context to do so. */
QK_API qk_status qk_dequantize(const qk_weights *weights, const qk_tensor *out, qk_stream stream);

typedef struct qk_sizes {
  uint32_t struct_size;
  int32_t alignment; /* of a block and of a workspace; it divides 256 */
  int64_t block_size;
  int64_t workspace_size; /* enough for every qk_gemm of up to max_m rows */
} qk_sizes;

/* Fills `sizes` with upper bounds that hold for any weights of this format.
 *
 * For a shard that begins inside a group, give a group_size of 0 and the number of groups that it
 * touches. If a zero point may be fractional or outside the range of the codes, also give float32
 * offsets. With a codebook, only n, k, has_transforms and flags matter.
 *
 * No workspace is larger than 256 MiB, or 322 MiB for a whole QuIP# layer, as long as n and k are
 * at most 2^23. Here k counts each group as padded to 16 columns. */
QK_API qk_status qk_query_sizes(const qk_context *context, const qk_weights_format *format,
                                int64_t max_m, qk_sizes *sizes);

/* ---- Checkpoints ------------------------------------------------------------------------ */

/* A model's settings and tensors. docs/checkpoints.md says which files are read, and their limits.
 *
 * A checkpoint belongs to no context, never changes, and may be shared by threads. The pointers
 * that it gives are valid until qk_close_checkpoint, and their memory must not be written. Text is
 * UTF-8. */
typedef struct qk_checkpoint qk_checkpoint;

enum {
  /* Opens a folder that also holds an adapter of peft, for a caller who applies that itself or
   * wants the base model. Without this flag such a folder is QK_UNSUPPORTED. */
  QK_CHECKPOINT_IGNORE_ADAPTER = 1
};

typedef struct qk_checkpoint_options {
  uint32_t struct_size;
  int32_t strict; /* 1: what would be a warning is refused */
  /* The text of config.json, or of its quantization_config alone, to be used in place of the
   * folder's configs. NULL: those are read. */
  const char *config;
  int64_t config_size; /* 0: up to the first NUL */
  uint64_t flags;      /* QK_CHECKPOINT_* */
} qk_checkpoint_options;

/* Opens a Hugging Face folder: maps its tensors, checks them against its configs, and makes a
 * handle for qk_close_checkpoint. The files must not be written until then. NULL options are the
 * defaults. A scheme that the library cannot compute is QK_UNSUPPORTED.
 *
 * `path` may also be a GGUF file, or any part of a split one. Its metadata is then the config, a
 * JSON object with keys such as "general.architecture". A quantized "NAME.weight" is the layer
 * "NAME" or, for a stack of experts, the layers "NAME.0", "NAME.1" and so on. A layer of a type
 * that the library does not compute is listed all the same, and only describing it is
 * QK_UNSUPPORTED.
 *
 * `path` may be NULL if the options have a config. The checkpoint then has settings but no entries,
 * and serves as the `base` of qk_attach_checkpoint. */
QK_API qk_status qk_open_checkpoint(const char *path, const qk_checkpoint_options *options,
                                    qk_checkpoint **checkpoint);

/* Blocking. For a caller that reads the files itself. Makes a handle, for qk_close_checkpoint, that
 * has the settings of `base` and only these tensors, whose memory the caller keeps alive. Give them
 * their full names, such as "lm_head.qweight". There may be up to 2^20, of one layer or of many.
 * The new handle's warnings are about these tensors, and it does not need `base` to stay open.
 * `context` may be NULL if all the tensors are in host memory.
 *
 * A tensor's data may be NULL. Its layer is then listed, as far as its shapes allow, but cannot be
 * described. */
QK_API qk_status qk_attach_checkpoint(qk_context *context, const qk_checkpoint *base,
                                      const qk_tensor *tensors, int32_t tensor_count,
                                      qk_stream stream, qk_checkpoint **checkpoint);

/* Destroys the handle; NULL is allowed. Weights that were packed from it remain usable. */
QK_API qk_status qk_close_checkpoint(qk_checkpoint *checkpoint);

typedef struct qk_checkpoint_info {
  uint32_t struct_size;
  int32_t warning_count;
  const char *const *warnings; /* show them to the user */
  int64_t entry_count;
  const char *config; /* config.json, or "{}" if there is none */
} qk_checkpoint_info;

/* Fills `info`. */
QK_API qk_status qk_get_checkpoint_info(const qk_checkpoint *checkpoint, qk_checkpoint_info *info);

typedef int32_t qk_setting_kind;
enum {
  QK_SETTING_NONE = 0, /* absent, or null */
  QK_SETTING_BOOLEAN = 1,
  QK_SETTING_INTEGER = 2,
  QK_SETTING_FLOAT = 3,
  QK_SETTING_TEXT = 4,
  QK_SETTING_LIST = 5,
  QK_SETTING_OBJECT = 6
};

typedef struct qk_setting {
  uint32_t struct_size;
  qk_setting_kind kind;
  /* An integer's value; 0 or 1 for a boolean; the length of a list; or the size of a text. */
  int64_t integer;
  double number;    /* an integer or a float */
  const char *text; /* NUL-terminated, and may also contain NULs; NULL for the other kinds */
} qk_setting;

/* Fills `setting` from config.json. `name` is a JSON Pointer that may lack its first slash, such as
 * "hidden_size", "rope_scaling/factor" or "eos_token_id/0". */
QK_API qk_status qk_get_setting(const qk_checkpoint *checkpoint, const char *name,
                                qk_setting *setting);

/* Permits a call to round x to 8 bits, with scales that it computes itself. The call does so only
 * where that is faster, or at every m in a batch-invariant context; qk_plan_gemm tells whether it
 * does. Weights are never rounded. 0: x is used exactly as it is. */
typedef int64_t qk_x_precision;
enum {
  QK_X_PRECISION_FP8 = 1, /* E4M3 */
  QK_X_PRECISION_INT8 = 2
};

typedef int32_t qk_entry_kind;
enum {
  QK_ENTRY_NONE = 0,
  QK_ENTRY_LAYER = 1, /* a quantized matrix, under its module's name */
  QK_ENTRY_TENSOR = 2 /* any other tensor, such as a layer's bias, under its own name */
};

typedef struct qk_entry {
  uint32_t struct_size;
  qk_entry_kind kind; /* skip an entry of a kind that you do not know */
  const char *name;
  /* For a tensor, its type as numpy or ml_dtypes names it, such as "bfloat16". For a layer, a
   * description of its scheme for people to read, which may change between releases. */
  const char *type_name;
  qk_dtype dtype;   /* of a tensor; 0 if no qk_dtype is its type */
  qk_layout layout; /* of a layer */
  int64_t rank;
  const int64_t *shape; /* a layer's is [n, k] */
  int64_t size;         /* the bytes of all its tensors */
  /* What the config asks of a layer's activations, to be given to its products. 0: nothing. */
  qk_x_precision x_precision;
} qk_entry;

/* Fills `entry` for an index below entry_count, without reading any tensor. Entries are sorted by
 * name, with numbers in their numeric order. */
QK_API qk_status qk_get_entry(const qk_checkpoint *checkpoint, int64_t index, qk_entry *entry);

/* Fills `entry` for a name. If there is no such entry, the call succeeds with QK_ENTRY_NONE. */
QK_API qk_status qk_find_entry(const qk_checkpoint *checkpoint, const char *name, qk_entry *entry);

/* Fills `args`, and one of `parts` for each name, so that qk_pack_weights stacks those layers by
 * rows. Every field is overwritten, so make your own changes afterwards: ranges in the parts to
 * shard them, a block, or QK_WEIGHTS_GATED. Layers that cannot share one qk_pack_args, for example
 * because their bits differ, are QK_UNSUPPORTED; describe each of those alone. So too if packing
 * refuses the stack, as it does for whole QuIP# layers and for layers whose g_idx differ. */
QK_API qk_status qk_describe_layers(const qk_checkpoint *checkpoint, const char *const *names,
                                    int32_t count, qk_part *parts, qk_pack_args *args);

/* Fills `tensor` with a view, in host memory unless the caller attached other memory, of a
 * QK_ENTRY_TENSOR that is not empty. If its rank is above 4, the first dimensions are merged. If
 * the entry's dtype is 0, the view is uint8 [size]. */
QK_API qk_status qk_describe_tensor(const qk_checkpoint *checkpoint, const char *name,
                                    qk_tensor *tensor);

/* Optional, to bound the memory that loading takes. Says that you have finished with one
 * description of this entry, whose pointers must not be used again. Once an entry has been released
 * as often as it was described, its pages no longer count as the process's memory. */
QK_API qk_status qk_release_entry(const qk_checkpoint *checkpoint, const char *name);

/* ---- Products --------------------------------------------------------------------------- */

enum {
  /* y = x * W + bias + addend: n and k change places in every shape below. */
  QK_GEMM_TRANSPOSED = 1
};

/* A function f that is applied to each output v, after the bias. Gated weights give f(v) * u, where
 * v is the gate's output and u is up's. 0: none. */
typedef int32_t qk_activation;
enum {
  QK_ACTIVATION_SILU = 1,       /* v * sigmoid(v) */
  QK_ACTIVATION_GELU_TANH = 2,  /* v * sigmoid(sqrt(8 / pi) * (v + 0.044715 * v^3)) */
  QK_ACTIVATION_GELU = 3,       /* v * Phi(v), the normal distribution function */
  QK_ACTIVATION_SWIGLU_OAI = 4, /* gated only: v * sigmoid(alpha * v) * (u + 1), as in gpt-oss */
  QK_ACTIVATION_RELU2 = 5       /* max(v, 0)^2 */
};

/* Every pointer is to device memory. Rows are contiguous. With an m of 0, x and y may be NULL. */
typedef struct qk_gemm_args {
  uint32_t struct_size;
  qk_dtype x_type;       /* QK_FLOAT16, QK_BFLOAT16 or QK_FLOAT32 */
  qk_dtype y_type;       /* of y and the addend: any of those; 0: x_type */
  qk_dtype bias_type;    /* likewise; 0: x_type */
  int64_t m;             /* 0 does nothing */
  const void *x;         /* [m, k] */
  int64_t x_stride;      /* between rows; 0: k */
  void *y;               /* [m, n]; it overlaps nothing else, except that it may be the addend */
  int64_t y_stride;      /* 0: n */
  const void *bias;      /* [n], or NULL */
  const void *addend;    /* [m, n], or NULL */
  int64_t addend_stride; /* 0: n */
  /* Scratch memory. With NULL and a size of 0, the context's pool provides what the call needs. A
   * graph that captures such a call keeps that memory for as long as it lives, and its clones share
   * it, as they share y, so they must not run at the same time.
   *
   * Your own workspace is aligned as qk_query_sizes says, and the call then allocates nothing. Its
   * contents matter neither before nor after the call. Calls that may overlap need one each. */
  void *workspace;
  int64_t workspace_size;
  uint64_t flags; /* QK_GEMM_* */
  /* For an RMS norm before the product: [k], or NULL for none. Each row of x is then taken as
   * norm_gain * x / sqrt(mean(x * x) + norm_eps). */
  const void *norm_gain;
  double norm_eps;          /* positive; 0 without a norm_gain */
  qk_dtype norm_gain_type;  /* any float type; 0: x_type */
  qk_activation activation; /* with gated weights, y and the addend have n / 2 columns */
  double alpha;             /* of QK_ACTIVATION_SWIGLU_OAI; 0: 1.702 */
  /* For gated weights. Before the activation, v becomes min(v, limit), and u is clamped to +-limit.
   * It may be infinite. 0: a limit of 7 with QK_ACTIVATION_SWIGLU_OAI, and otherwise none. */
  double limit;
  qk_x_precision x_precision;
} qk_gemm_args;

/* Compute. y = activation(norm(x) * W^T + bias) + addend, summed in float32 and rounded once. The
 * same call on the same device gives the same bits every time. Without QK_CONTEXT_BATCH_INVARIANT,
 * a row's bits may change with m. A NaN or an infinity in a row of x reaches only that row of y.
 *
 * The norm does not overflow for any finite x, and may round its result to x's precision. A norm or
 * an activation is QK_UNSUPPORTED in a transposed product, and with a whole QuIP# layer. So is a
 * transposed product of gated weights.
 *
 * A whole QuIP# layer uses a workspace on every device. With 16-bit x, it passes each row between
 * its two transforms and its matrix as float16, scaled so that it cannot overflow. */
QK_API qk_status qk_gemm(const qk_weights *weights, const qk_gemm_args *args, qk_stream stream);

/* Compute. Short forms of qk_gemm for 4-bit integers, for 8-bit integers and for the E8P codebooks;
 * each refuses other weights. All take any m. x and y are dense, and x, bias and y are all of
 * `dtype`: QK_FLOAT16 or QK_BFLOAT16. The bias may be NULL. */
QK_API qk_status qk_gemm_w4a16(const qk_weights *weights, qk_dtype dtype, int64_t m, const void *x,
                               const void *bias, void *y, qk_stream stream);
QK_API qk_status qk_gemm_w8a16(const qk_weights *weights, qk_dtype dtype, int64_t m, const void *x,
                               const void *bias, void *y, qk_stream stream);
QK_API qk_status qk_matvec_e8p(const qk_weights *weights, qk_dtype dtype, int64_t m, const void *x,
                               const void *bias, void *y, qk_stream stream);

typedef struct qk_gemm_plan {
  uint32_t struct_size;
  int32_t launches;           /* kernels and cuBLAS calls that it enqueues; 0 on the CPU */
  int64_t workspace_size;     /* most calls need none */
  char kernel[96];            /* for people to read; the names change between releases */
  qk_x_precision x_precision; /* what x would be rounded to, or 0 if it stays as it is */
} qk_gemm_plan;

/* Fills `plan` with what qk_gemm would do, and runs nothing. Pointers in `args` matter only for
 * their alignment and for being there: x and y may be NULL, but a NULL bias or addend plans a call
 * without one, which may need less workspace. To plan for a norm without a norm_gain, set
 * norm_eps. */
QK_API qk_status qk_plan_gemm(const qk_weights *weights, const qk_gemm_args *args,
                              qk_gemm_plan *plan);

/* ---- Hadamard transforms ---------------------------------------------------------------- */

/* x and y are in device memory, or may be NULL with an m of 0. Rows are contiguous. */
typedef struct qk_hadamard_args {
  uint32_t struct_size;
  qk_dtype x_type;    /* QK_FLOAT16, QK_BFLOAT16 or QK_FLOAT32 */
  qk_dtype y_type;    /* any of those; 0: x_type */
  int32_t transposed; /* 1: apply U^T, which undoes U */
  int64_t m;          /* 0 does nothing */
  /* At most 2^22, and equal to r * order, where r is a power of two and the order is 1, 12, 20, 28,
   * 36, 52, 60, 108, 116, 124, 140, 156 or 172. */
  int64_t length;
  const void *x;    /* [m, length] */
  int64_t x_stride; /* between rows; 0: length */
  void *y;          /* [m, length]; it does not overlap x */
  int64_t y_stride; /* 0: length */
} qk_hadamard_args;

/* Compute. Each row of y is U times that row of x, computed in float32 and rounded once. U is
 * orthogonal. With length = r * order, and H the Hadamard matrix of that order that QuIP# uses,
 *
 *   U[u, v] = H[u / r, v / r] * (-1)^popcount((u % r) & (v % r)) / sqrt(length). */
QK_API qk_status qk_hadamard(qk_context *context, const qk_hadamard_args *args, qk_stream stream);

/* ---- Embedding tables ------------------------------------------------------------------- */

/* A view of quantized rows in the caller's memory. Each value is scale * code + bias, with one
 * scale and one bias a row. Codes fill each byte from its lowest bit. 16-bit rows are plain float16
 * values, with neither scale nor bias. */
typedef struct qk_embedding_table qk_embedding_table;

typedef int32_t qk_row_layout;
enum {
  /* PyTorch's: the codes, then scale and bias, as float32 at 8 bits and float16 at 4 and 2. */
  QK_ROWS_FUSED = 1,
  /* FBGEMM's table-batched inference: float16 scale and bias, the codes, then any padding. An
   * index of -1 into such a table means a pruned row, and is no fault. */
  QK_ROWS_TBE = 2
};

typedef struct qk_embedding_args {
  uint32_t struct_size;
  qk_row_layout layout;
  int64_t bits; /* 2, 4, 8 or 16 */
  int64_t dim;  /* columns; their codes fill whole bytes */
  /* uint8 [rows, bytes of a row], at any address and row stride, with contiguous rows. At 16 bits
   * it may be float16 [rows, dim]. It may have 0 rows, and then NULL data. */
  const qk_tensor *rows;
  /* For a pruned table, else NULL: contiguous int32 [original rows], which gives the row of each
   * index, or -1 to skip that index. As in PyTorch, a mapping that is just [0] means no pruning. */
  const qk_tensor *mapping;
} qk_embedding_args;

/* Blocking. Quantizes `weight`, float16, bfloat16 or float32 [rows, dim], into args->rows. Each may
 * be in host or device memory. QK_ROWS_FUSED gets the same bytes as PyTorch's prepack operators
 * write. Padding is not written, and the mapping is not read. Values that are not finite, or too
 * large for the layout, are refused. */
QK_API qk_status qk_quantize_embedding(qk_context *context, const qk_embedding_args *args,
                                       const qk_tensor *weight, qk_stream stream);

/* Makes a handle, for qk_destroy_embedding, on rows and a mapping in device memory, without
 * touching them. The caller keeps them alive, and may change them in stream order. */
QK_API qk_status qk_attach_embedding(qk_context *context, const qk_embedding_args *args,
                                     qk_embedding_table **table);

/* Destroys the handle; NULL is allowed. Calls that are already enqueued or captured keep working,
 * as long as the context and the rows live. */
QK_API qk_status qk_destroy_embedding(qk_embedding_table *table);

/* Compute. Writes every stored row to `out`: float16, bfloat16 or float32 [rows, dim] in device
 * memory, with contiguous rows. Each value is rounded to float32, then to the type of `out`. */
QK_API qk_status qk_dequantize_embedding(const qk_embedding_table *table, const qk_tensor *out,
                                         qk_stream stream);

/* ---- Embedding bags --------------------------------------------------------------------- */

typedef int32_t qk_pooling;
enum {
  QK_POOL_SUM = 0,
  QK_POOL_MEAN = 1, /* divides by the bag's length, skipped positions included */
  QK_POOL_MAX = 2   /* of each column, ignoring NaNs; it takes no sample weights */
};

typedef int32_t qk_fault_kind;
enum {
  QK_FAULT_NONE = 0,
  QK_FAULT_INDEX = 1,     /* indices[position] is outside the table, or outside its mapping */
  QK_FAULT_OFFSET = 2,    /* offsets[position] is outside the indices, or below the one before */
  QK_FAULT_MAPPING = 3,   /* mapping[position] is neither -1 nor a row of the table */
  QK_FAULT_EXPERT = 4,    /* in qk_moe, ids[position] is out of range and is not -1 */
  QK_FAULT_EXPERT_MAP = 5 /* expert_map[position] is neither -1 nor an expert */
};

/* A record, in device memory, in which a call notes a bad index. Zero it before the call, and read
 * it once the stream has run the call. It holds one fault, which need not be the first, and keeps
 * that until the caller zeroes it again. */
typedef struct qk_fault {
  uint32_t struct_size; /* may be left 0, so that a memset clears the record */
  qk_fault_kind kind;
  int64_t position;
  int64_t value;   /* what was found there */
  int64_t feature; /* -1 in qk_gather_rows and qk_moe */
} qk_fault;

/* A *bag* is a list of indices whose rows are pooled into one. A call has one or more *features*,
 * each with a table and bag_count bags. Bag b of feature f is number i = f * bag_count + b, and
 * holds indices[offsets[i]] up to, but not including, indices[offsets[i + 1]]. Row b of y holds bag
 * b of every feature, side by side. A bag with no rows gives zeros.
 *
 * `tables` and `feature_tables` are in host memory; every other pointer is to device memory. */
typedef struct qk_embedding_bag_args {
  uint32_t struct_size;
  qk_pooling pooling;
  const qk_embedding_table *const *tables; /* all of one context */
  const int32_t *feature_tables;           /* each feature's index in `tables`; NULL: its own */
  int32_t table_count;
  int32_t feature_count;       /* 0: table_count */
  qk_dtype index_type;         /* QK_INT32 or QK_INT64 */
  qk_dtype offset_type;        /* likewise; 0: index_type */
  qk_dtype y_type;             /* QK_FLOAT16, QK_BFLOAT16 or QK_FLOAT32; 0: QK_FLOAT32 */
  int32_t include_last_offset; /* 1: one more offset ends the last bag; 0: index_count does */
  int64_t bag_count;           /* 0 does nothing */
  int64_t index_count;
  const void *indices; /* may be NULL with an index_count of 0 */
  /* NULL: all bags have the same length. With one index a bag, that is a plain lookup, which gives
   * the values of qk_dequantize_embedding. */
  const void *offsets;
  const float *sample_weights; /* a factor for each position, or NULL */
  void *y;                     /* [bag_count, the sum of the features' dims]; it overlaps nothing */
  int64_t y_stride;            /* between rows; 0: that sum */
  qk_fault *fault;             /* NULL: faults are reported as QK_BAD_INDEX */
  void *workspace;             /* these two as in qk_gemm_args */
  int64_t workspace_size;
} qk_embedding_bag_args;

/* Compute. Pools the rows of each bag in float32, and rounds once. The same call on the same device
 * gives the same bits every time.
 *
 * A bad index is skipped. After a bad offset, y holds unspecified values. Neither causes a read out
 * of bounds or harms a later call, and both are reported: in args->fault if there is one, and
 * otherwise as QK_BAD_INDEX. A CPU context returns that status from this call, and a CUDA context
 * from a later qk_synchronize or qk_report_faults. */
QK_API qk_status qk_embedding_bag(const qk_embedding_bag_args *args, qk_stream stream);

/* Compute. Short forms of qk_embedding_bag, for sums over one 4-bit or 8-bit table, with bag_count
 * offsets and a dense y. `offsets` and `sample_weights` may be NULL. A table of another width is
 * refused. */
QK_API qk_status qk_embedding_bag_4bit(const qk_embedding_table *table, int64_t bag_count,
                                       int64_t index_count, const int64_t *indices,
                                       const int64_t *offsets, const float *sample_weights,
                                       float *y, qk_stream stream);
QK_API qk_status qk_embedding_bag_8bit(const qk_embedding_table *table, int64_t bag_count,
                                       int64_t index_count, const int64_t *indices,
                                       const int64_t *offsets, const float *sample_weights,
                                       float *y, qk_stream stream);

/* Tells a workspace_size, of at most 32 MiB, that is enough for any call on these tables with up to
 * args->index_count indices. Nothing else in `args` matters. */
QK_API qk_status qk_query_bag_workspace(const qk_embedding_bag_args *args, int64_t *workspace_size);

/* ---- Rows of weights -------------------------------------------------------------------- */

/* Every pointer is to device memory. With an index_count of 0, indices and y may be NULL. */
typedef struct qk_gather_args {
  uint32_t struct_size;
  qk_dtype index_type; /* QK_INT32 or QK_INT64 */
  qk_dtype y_type;     /* QK_FLOAT16, QK_BFLOAT16 or QK_FLOAT32; 0: QK_FLOAT32 */
  uint32_t flags;      /* there are none yet */
  int64_t index_count; /* at most 2^31 - 1; 0 does nothing */
  const void *indices;
  void *y;          /* [index_count, k]; it overlaps nothing */
  int64_t y_stride; /* between rows; 0: k */
  qk_fault *fault;  /* as in qk_embedding_bag_args */
} qk_gather_args;

/* Compute. Row i of y is row indices[i] of W, with the bits that qk_dequantize gives, so a model's
 * head can also serve as its token embedding. An index outside 0 to n - 1 gives a row of zeros, and
 * is reported as in qk_embedding_bag. A whole QuIP# layer is QK_UNSUPPORTED. */
QK_API qk_status qk_gather_rows(const qk_weights *weights, const qk_gather_args *args,
                                qk_stream stream);

/* ---- Mixtures of experts ---------------------------------------------------------------- */

/* The experts of one layer, packed for one device. With a hidden size H and a width I, each expert
 * has an *up* matrix, [I, H] or gated [2 * I, H], and a *down* matrix, [H, I], and computes
 *
 *   expert(x) = activation(x * up^T + up's bias) * down^T + down's bias.
 *
 * All the up matrices share one format, and all the down matrices another. Neither may have a
 * codebook. Like qk_weights, the experts are one block, which the caller may provide and may copy,
 * but should never store. There are at most 1024 experts, and H and I are at most 2^20. */
typedef struct qk_experts qk_experts;

enum {
  QK_EXPERT_INTERLEAVED = 1 /* the rows of a gated `up` are gate, up, gate, ..., as in gpt-oss */
};

/* The tensors of one expert, in host or device memory. */
typedef struct qk_expert {
  uint32_t struct_size;
  uint32_t flags; /* QK_EXPERT_* */
  /* As for qk_pack_weights, but with no block, no format, and no "bias" among the tensors. Set
   * QK_WEIGHTS_GATED in a gated `up`. To shard the width, take some rows of the gate, the same rows
   * of up, and those columns of down. */
  const qk_pack_args *up;
  const qk_pack_args *down;
  const qk_tensor *gate_bias; /* floats [I], [I] and [H]; each may be NULL, for zeros */
  const qk_tensor *up_bias;
  const qk_tensor *down_bias;
} qk_expert;

enum {
  QK_EXPERTS_WEIGHT_ON_INPUT = 1, /* as in Llama 4: expert(r * x), in place of r * expert(x) */
  QK_EXPERTS_BIASES = 2           /* make room for biases; implied if any of `experts` has one */
};

typedef struct qk_experts_args {
  uint32_t struct_size;
  int32_t count;
  qk_activation activation; /* this, alpha and limit as in qk_gemm_args */
  uint32_t flags;           /* QK_EXPERTS_* */
  double alpha;
  double limit;
  const qk_expert *experts; /* [count]; NULL: make room, for qk_pack_expert to fill */
  /* If `experts` is given, these may be NULL, for the narrowest formats that hold them all. */
  const qk_weights_format *up_format;
  const qk_weights_format *down_format;
  void *block; /* these three as in qk_pack_args */
  int64_t block_size;
  uint64_t block_flags;
} qk_experts_args;

/* Blocking. Packs the experts, or only makes room for them, and makes a handle for
 * qk_destroy_experts. Bad input leaves the caller's block unchanged. Packing into a block that is
 * in use follows the rules of qk_pack_weights. Each expert may have its own activation order (a
 * g_idx); the formats then have room for the groups of every one. */
QK_API qk_status qk_pack_experts(qk_context *context, const qk_experts_args *args, qk_stream stream,
                                 qk_experts **experts);

/* Blocking. Fills both formats with what qk_pack_experts would give, without reading the codes or
 * args->block. */
QK_API qk_status qk_plan_experts(qk_context *context, const qk_experts_args *args, qk_stream stream,
                                 qk_weights_format *up_format, qk_weights_format *down_format);

/* Blocking. Packs one expert into its place in the block; bad input changes nothing. Handles and
 * graphs on the block then compute with the new values. No call on the block may be running in
 * another stream. */
QK_API qk_status qk_pack_expert(qk_experts *experts, int32_t index, const qk_expert *expert,
                                qk_stream stream);

/* Makes a handle, for qk_destroy_experts, on a copy of a block in which every expert has been
 * packed. args->experts must be NULL.
 *
 * If `args` gives only the block, this is blocking, like qk_attach_weights. If it also gives both
 * formats, this reads nothing, like qk_attach_weights_as, and trusts the count, activation, flags,
 * alpha and limit. Take those five from qk_get_experts_info: QK_EXPERTS_BIASES is not implied here,
 * and without it the biases are left out. */
QK_API qk_status qk_attach_experts(qk_context *context, const qk_experts_args *args,
                                   qk_stream stream, qk_experts **experts);

/* As qk_destroy_weights. */
QK_API qk_status qk_destroy_experts(qk_experts *experts);

typedef struct qk_experts_info {
  uint32_t struct_size;
  int32_t count; /* these five as qk_experts_args takes them */
  qk_activation activation;
  uint32_t flags;
  double alpha;
  double limit;
  const void *block; /* these two as from qk_get_block */
  int64_t block_size;
  /* Pointers into the block, or NULL if it has no biases. The first is [count, the rows of up],
   * with the gate's rows first, and the second is [count, H]. */
  const float *up_biases;
  const float *down_biases;
  int64_t hidden_size; /* H */
  int64_t width;       /* I */
} qk_experts_info;

/* Fills `info`. */
QK_API qk_status qk_get_experts_info(const qk_experts *experts, qk_experts_info *info);

typedef int32_t qk_projection;
enum { QK_PROJECTION_UP = 1, QK_PROJECTION_DOWN = 2 };

/* Makes a handle, for qk_destroy_weights, on one expert's matrix, without copying it. The handle
 * tells its format, unpacks and multiplies like any other. If the library allocated the experts'
 * block, the handle keeps that alive. */
QK_API qk_status qk_get_expert_weights(const qk_experts *experts, int32_t index,
                                       qk_projection projection, qk_weights **weights);

/* Fills `sizes` with the exact block_size of experts with these formats, and a workspace_size that
 * is enough for every qk_moe of up to max_tokens. It reads neither args->experts nor args->block,
 * so give both formats, and QK_EXPERTS_BIASES if there will be biases. While H and I are at most
 * 2^15, with any irregular groups padded, no workspace is larger than 576 MiB. */
QK_API qk_status qk_query_experts_sizes(const qk_context *context, const qk_experts_args *args,
                                        int64_t max_tokens, int32_t top_k, qk_sizes *sizes);

enum {
  /* Does not add up a token's weighted outputs: y and the addend are [tokens * top_k, H]. */
  QK_MOE_UNSUMMED = 1
};

/* Every pointer is to device memory. Rows are contiguous. With no tokens, all may be NULL. */
typedef struct qk_moe_args {
  uint32_t struct_size;
  qk_dtype x_type;      /* QK_FLOAT16, QK_BFLOAT16 or QK_FLOAT32 */
  qk_dtype y_type;      /* of y and the addend: any of those; 0: x_type */
  qk_dtype weight_type; /* likewise; 0: QK_FLOAT32 */
  qk_dtype id_type;     /* QK_INT32 or QK_INT64 */
  int32_t top_k;        /* from 1 to 32 */
  int64_t tokens;       /* at most 2^31 - 1; 0 does nothing */
  const void *x;        /* [tokens, H] */
  int64_t x_stride;     /* this and the other strides as in qk_gemm_args */
  const void *ids;      /* the router's choices, dense [tokens, top_k] */
  const void *weights;  /* the router's weights, likewise; NULL: all are 1 */
  void *y;              /* [tokens, H]; it overlaps nothing else, but may be the addend */
  int64_t y_stride;
  const void *addend; /* [tokens, H], such as the output of shared experts, or NULL */
  int64_t addend_stride;
  /* For expert parallelism, else NULL: [map_length], which gives for each id its index among these
   * experts, or -1 to skip it. */
  const int32_t *expert_map;
  int64_t map_length; /* at most 2^20; 0 without a map */
  qk_fault *fault;    /* as in qk_embedding_bag_args */
  void *workspace;    /* these two as in qk_gemm_args, but a CPU always allocates a little */
  int64_t workspace_size;
  uint64_t flags;             /* QK_MOE_* */
  qk_x_precision x_precision; /* for the inputs of both products */
} qk_moe_args;

/* Compute. Row t of y is the addend plus the sum over j of weights[t, j] * expert[ids[t, j]](x[t]).
 * The host never reads the ids, so a graph may be replayed with new ones. The same call gives the
 * same bits every time. With QK_CONTEXT_BATCH_INVARIANT, a token's bits do not depend on the other
 * tokens either.
 *
 * Each product is as accurate as qk_gemm's. The activation's result and each expert's output may be
 * rounded to x's type, and the final sum is in float32.
 *
 * An id of -1 is padding, and is skipped. Its weight may be a NaN, and so may a row of x that has
 * no other id. A repeated id counts each time. Any other id that is out of range, or a bad entry of
 * the map, is skipped and reported as in qk_embedding_bag. The call is refused until every expert
 * has been packed. */
QK_API qk_status qk_moe(const qk_experts *experts, const qk_moe_args *args, qk_stream stream);

/* Fills `plan` with what qk_moe would do, as qk_plan_gemm does for a product. */
QK_API qk_status qk_plan_moe(const qk_experts *experts, const qk_moe_args *args,
                             qk_gemm_plan *plan);

#ifdef __cplusplus
}
#endif

#endif /* QKERNELS_H */
