/* qkernels: products with quantized weights, and quantized embeddings, on CUDA devices and CPUs.
 *
 *   qk_create -> qk_pack_weights or qk_quantize_weights -> qk_gemm, any number of times
 *   qk_open_checkpoint -> qk_describe_layers, which gives the arguments of qk_pack_weights
 *   qk_create -> qk_attach_embedding -> qk_embedding_bag, likewise
 *   qk_create -> qk_pack_experts -> qk_moe, likewise
 *
 * Rules that hold for every call:
 *
 * Failure   A call that fails returns a status other than QK_OK and makes no handle, and
 *           qk_last_error() names the argument, its value and the rule. Bad arguments, unknown
 *           constants and flags among them, are refused before anything is written or enqueued,
 *           and the context stays usable. A pointer may be NULL only where that is said. The
 *           library never prints, aborts or throws.
 * Owners    A call that makes a handle, memory or a stream returns it in its last argument, and the
 *           caller gives it up, once, when no other thread is using it. Structs, names and lists
 *           are read before a call returns. The library never frees the caller's memory.
 * Structs   Zero a struct, set struct_size to its sizeof, then set the fields you need: zero is
 *           the default in every field, or is refused. A struct to be filled needs its struct_size
 *           too. Structs have no padding, and grow only at their end, in multiples of 8 bytes. One
 *           that is longer than the library knows is QK_UNSUPPORTED unless the unknown tail is
 *           zero; in one to be filled, that tail is zeroed. The elements of an array of structs
 *           lie struct_size bytes apart.
 * Units     Sizes are in bytes. Shapes and strides are in elements. Pointers to elements need only
 *           the alignment of one element. *Device memory* is host memory for a CPU context; for a
 *           CUDA context it is its own device's, or managed or pinned memory.
 * Threads   Any number of threads and streams may share a context, its weights and its tables. The
 *           calling thread's current CUDA device is left as it was found.
 * Streams   A *compute* call only enqueues work on its stream and may be captured in a CUDA
 *           graph; keep its weights and buffers alive until that work has run. A *blocking* call
 *           starts after the work already in its stream, returns when it is complete and keeps no
 *           pointer to its sources; it never synchronizes the whole device, and is refused while
 *           its stream is capturing. NULL is the default stream, which a blocking call on pageable
 *           host memory alone does not wait for. Calls that take no stream leave no work running.
 *           One exception: the first call that makes weights of a number format, such as 4-bit
 *           integers, in a context loads that format's kernels. That may wait for the whole device,
 *           and is refused while the call's stream is capturing.
 *           A CPU context ignores streams, and its calls are complete when they return.
 * Limits    n and k are at most 2^27, or 2^22 in a whole QuIP# layer, and m at most 2^31 - 1. A
 *           table has at most 2^31 - 1 rows, less than 2^31 bytes apart, of at most 2^20 columns.
 *           One call pools at most 2^30 bags and 2^32 indices. A list has at most 64 tensors, or
 *           2^16 parts, tables or features. No buffer spans more than 2^56 bytes. */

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
#define QK_VERSION_MINOR 0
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

/* A device, with its workspace pool or its threads. */
typedef struct qk_context qk_context;

/* The same type as cudaStream_t and CUstream. */
typedef struct CUstream_st *qk_stream;

typedef int32_t qk_device_type;
enum {
  /* The GPU if the machine has one and the library was built with CUDA, else the CPU. A GPU that
   * cannot be used, as with a driver that is too old, is an error and not a reason for the CPU. */
  QK_DEVICE_AUTO = 0,
  QK_DEVICE_CPU = 1,
  QK_DEVICE_CUDA = 2
};

enum {
  /* Never start a kernel while the one before it in the stream is still running. */
  QK_CONTEXT_NO_DEPENDENT_LAUNCH = 1,
  /* The bits of a row of a product depend on neither m nor the other rows, at some cost in speed.
   * cuBLAS does not promise that, so cublas_min_m must be 0. */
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
  int32_t cpu_threads;  /* of a CPU context, up to 1024; 0: the CPUs it may use, within a quota */
  uint64_t flags;       /* QK_CONTEXT_* */
  /* From this m upward, a CUDA context dequantizes into the workspace and calls cuBLAS, which
   * qk_create then opens. 0: never. */
  int64_t cublas_min_m;
  /* How long a CPU context's threads stay awake for more work: up to a second, or QK_NO_SPIN.
   * 0: 200 microseconds. */
  int64_t cpu_spin_microseconds;
  /* NULL, or the caller's own threads, of which a CPU context then uses cpu_threads and starts
   * none. It is called with cpu_parallel_user, by any thread that calls the library, for as long as
   * the context or a handle made with it lives; but not in the child of a fork. */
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

/* Gives up the handle; NULL is allowed. Weights and tables made with it remain usable. Giving up
 * the last of all those handles waits for work on the device. */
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

/* qk_wait, then qk_report_faults. */
QK_API qk_status qk_synchronize(qk_context *context, qk_stream stream);

/* Waits for the work in `stream`, and reports a failure in it, but never QK_BAD_INDEX. */
QK_API qk_status qk_wait(qk_context *context, qk_stream stream);

/* Returns QK_BAD_INDEX, once, if a call that has run met a fault and had no record for it, and this
 * thread made that call or it was in `stream`. Any thread hears of a call that was captured in a
 * graph, or whose own thread has ended. This never waits, and is allowed during a capture. */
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

/* A view of the caller's memory. Blocking calls take host or device memory, and find out which. */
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
 * The packed form is one *block* of memory with no pointers inside. It belongs to the library, or
 * to the caller if packing was given one. It may be copied anywhere and used again through
 * qk_attach_weights, but only by the same build of the library: store what qk_unpack_weights
 * gives, never the block. */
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
   * It needs `bits`, which may also be 5 or 6, and `group_size` unless there is a single group or a
   * g_idx, which overrides it.
   *
   * With a `code_type`, W[i, j] = row_factors[i] * scales[i, g] * value(codes[i, j]). There are
   * then no zeros or offsets, and 4-bit codes may have 8-bit floats as scales, and with those
   *
   *   "row_factors"  optional; float32 [n, 1] */
  QK_LAYOUT_PLAIN = 1,
  /* Other projects' layouts, under their own tensor names. docs/layouts.md lists the tensors. */
  QK_LAYOUT_VECQUANT = 2,           /* needs `bits` */
  QK_LAYOUT_GPTQ = 3,               /* needs `bits`, `zero_rule` and, as above, `group_size` */
  QK_LAYOUT_AWQ = 4,                /* its "gemm" version */
  QK_LAYOUT_COMPRESSED_TENSORS = 5, /* "pack-quantized"; needs `bits` */
  QK_LAYOUT_TINYGEMM = 6,           /* PyTorch's int4, as bytes or as NVIDIA tiles */
  QK_LAYOUT_ALLSPARK = 7,
  QK_LAYOUT_ALLSPARK_N32K16 = 8, /* its rows are padded to 32: give the part's row_count */
  /* QuIP#'s matrix C, which needs `codebook`, in one of
   *
   *   "Qidxs"  int64 [n, k * bits / 64], as in its checkpoints
   *   "codes"  int32 [n, k / 8]: a code in the low half, and its residual's in the high half
   *
   * Its columns are sharded in multiples of 8. With "SU" and "SV", the tensors are a *whole layer*,
   * which can be neither sharded nor stacked. With U as in qk_hadamard,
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
  /* "weight"  uint8 [n, bytes of a row]: the blocks of a GGUF tensor. It needs `ggml_type`.
   *
   * Whole blocks keep their size, and unpack to the same bytes. A shard whose columns cut a block
   * is just as exact, but takes the scales of the plain layout, and unpacks to that. */
  QK_LAYOUT_GGUF = 10,
  /* More of other projects' layouts. In the first two, a scale serves the tensor, a row, or a block
   * of `group_rows` by `group_size`. */
  QK_LAYOUT_FP8 = 11,
  QK_LAYOUT_INT8 = 12,
  QK_LAYOUT_MXFP4 = 13,
  QK_LAYOUT_NVFP4 = 14,
  QK_LAYOUT_BITSANDBYTES = 15 /* NF4 and FP4 */
};

/* The value of each code. docs/formats.md lists them. */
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

/* How a GPTQ checkpoint's stored field f gives its zero point. The tensors cannot tell. */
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
  /* The caller's block is never written by work that is still running when a product on it is
   * enqueued or replayed, so a kernel may start reading it before the kernel ahead has finished.
   * That is faster, and is what blocks in the library's memory get. */
  QK_BLOCK_EARLY_READS = 1
};

enum {
  /* W is the gate of an MLP and then its up projection, each of n / 2 rows, and its products need
   * an activation, which joins the two. Packing takes the gate's parts and then up's, or one part
   * with both. Every call numbers the rows in that order. */
  QK_WEIGHTS_GATED = 1
};

/* Some rows and columns of one matrix of a checkpoint. The tensors describe the whole matrix. */
typedef struct qk_part {
  uint32_t struct_size;
  int32_t tensor_count;
  const qk_tensor *tensors;
  int64_t first_row;
  int64_t row_count; /* 0: up to the last row */
  int64_t first_column;
  int64_t column_count; /* 0: up to the last column */
} qk_part;

/* The tensors that hold some weights in the plain layout or, with a codebook, in QuIP#'s. */
typedef struct qk_weights_format {
  uint32_t struct_size;
  int32_t bits;
  int64_t n;
  int64_t k;
  int64_t group_size;   /* a size, QK_PER_CHANNEL, or 0 for groups that only a g_idx can describe */
  int64_t groups;       /* qk_query_sizes reads this only when group_size is 0 */
  qk_layout layout;     /* the layout that qk_unpack_weights writes; qk_query_sizes ignores it */
  qk_dtype scale_type;  /* 0 with a codebook */
  qk_dtype zero_type;   /* 0: no zero points */
  qk_dtype offset_type; /* 0: no offsets */
  qk_codebook codebook;
  int32_t has_transforms; /* 1: a whole QuIP# layer */
  double residual_scale;  /* 0: no residual */
  /* What else this build must know: 0, unless the group_size is 0 or weights may lie over 2^28
   * apart. Only the library makes one, and qk_query_sizes ignores it. */
  int64_t arrangement;
  uint64_t flags; /* QK_WEIGHTS_* */
  /* Not 0: whole blocks of GGUF, which unpack to that layout. Of the rest, qk_query_sizes then
   * reads only n, k and flags. */
  qk_ggml_type ggml_type;
  int64_t row_size; /* of that layout's "weight", else 0; only ever written */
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
  double residual_scale;  /* what a codebook's residual is divided by; 0 or less: as usual */
  /* NULL: the narrowest format that holds the tensors. Otherwise just this one, which may add zero
   * points or offsets, or widen a type to float32. Tensors that do not fit it are refused. */
  const qk_weights_format *format;
  uint64_t flags;         /* QK_WEIGHTS_* */
  qk_ggml_type ggml_type; /* for QK_LAYOUT_GGUF, else 0 */
  qk_code_type code_type; /* for QK_LAYOUT_PLAIN, else 0 */
  int32_t group_rows;     /* for scales in blocks: the rows that share one; the last may be short */
} qk_pack_args;

/* Blocking. Packs quantized tensors as they are, from host or device memory, and makes a handle for
 * qk_destroy_weights. Bad input, in the tensors' values too, leaves the caller's block unchanged.
 *
 * Packing into a block that is in use replaces its values. If the qk_weights_format is the same,
 * handles and captured graphs on it give the new ones. The values of zero points can change a
 * format, unless args->format fixes it. If it differs, the old handles refuse every call that would
 * read the block; but if one has been captured in a graph, it is the packing that is refused. */
QK_API qk_status qk_pack_weights(qk_context *context, const qk_pack_args *args, qk_stream stream,
                                 qk_weights **weights);

/* Blocking. Tells the format and the exact block_size that qk_pack_weights would give, without
 * reading the codes or args->block. Either result may be NULL. */
QK_API qk_status qk_plan_pack(qk_context *context, const qk_pack_args *args, qk_stream stream,
                              qk_weights_format *format, int64_t *block_size);

typedef struct qk_quantize_args {
  uint32_t struct_size;
  int32_t bits;            /* 2, 3, 4 or 8; it may be 0 with a codebook */
  const qk_tensor *weight; /* float16, bfloat16 or float32 [n, k]; every value finite */
  int64_t group_size;      /* as in qk_pack_args */
  int32_t asymmetric;      /* 1: each group gets a zero point; 0: it is 2^(bits - 1) */
  qk_dtype scale_type;     /* 0: the type of `weight` */
  void *block;             /* these three as in qk_pack_args */
  int64_t block_size;
  uint64_t block_flags;
  /* Makes a whole QuIP# layer, with random signs from the seed. n and k must be lengths that
   * qk_hadamard takes, and group_size, asymmetric and scale_type must be 0. */
  qk_codebook codebook;
  uint32_t seed;
  uint64_t flags; /* QK_WEIGHTS_* */
  /* Any but integers tells its bits. MXFP4 is QK_CODES_E2M1 in groups of 32 with QK_FLOAT8_E8M0
   * scales, and NVFP4 the same in groups of 16 with QK_FLOAT8_E4M3. */
  qk_code_type code_type;
  /* E4M3 scales get one power of two as every row's factor, chosen for weights up to this
   * magnitude. 0: the largest of `weight`. */
  float largest_weight;
} qk_quantize_args;

/* Blocking. Rounds floats, from host or device memory, to the nearest code, and packs them as
 * qk_pack_weights does. Each group takes the range, out of several up to its extremes, with the
 * least squared error. A whole layer takes the one scale with the least on a sample. */
QK_API qk_status qk_quantize_weights(qk_context *context, const qk_quantize_args *args,
                                     qk_stream stream, qk_weights **weights);

/* Blocking. Makes a handle, for qk_destroy_weights, on a copy of a block. The copy stays the
 * caller's, as a block in qk_pack_args does, and only its header is read now. A block from another
 * build, or for another type of device, is refused. */
QK_API qk_status qk_attach_weights(qk_context *context, const void *block, int64_t block_size,
                                   uint64_t block_flags, qk_stream stream, qk_weights **weights);

/* qk_attach_weights for a caller who knows the block's format, from qk_get_weights_format in this
 * build. It reads nothing, so it cannot tell a wrong format. It neither waits for the stream nor
 * enqueues work, and is allowed during a capture. */
QK_API qk_status qk_attach_weights_as(qk_context *context, const qk_weights_format *format,
                                      const void *block, int64_t block_size, uint64_t block_flags,
                                      qk_stream stream, qk_weights **weights);

/* Gives up the handle; NULL is allowed. A block of the library's is freed, after waiting for work
 * on the device. */
QK_API qk_status qk_destroy_weights(qk_weights *weights);

/* Where the block lies in device memory, and how large it is. A block of the library's lasts as
 * long as the handle. Either result may be NULL. */
QK_API qk_status qk_get_block(const qk_weights *weights, const void **block, int64_t *block_size);

/* Fills `format`. Zero points are kept as QK_UINT8. If any was not one of the codes, the remainders
 * have moved into float32 offsets. If all were 2^(bits - 1), they are kept only by the plain layout
 * and by qk_quantize_weights. */
QK_API qk_status qk_get_weights_format(const qk_weights *weights, qk_weights_format *format);

/* Blocking. Writes the tensors named in the list, in host or device memory, with the types and
 * shapes that qk_get_weights_format tells ("g_idx" is int32). Together they pack to the same
 * weights. With a codebook they are "codes" and, for a whole layer, float32 "SU" [k], "SV" [n] and
 * "fuse_scales" [n]. With a ggml_type there is only "weight". The tensors must not overlap. One on
 * another GPU must be dense. */
QK_API qk_status qk_unpack_weights(const qk_weights *weights, const qk_tensor *tensors,
                                   int32_t tensor_count, qk_stream stream);

/* Compute. Writes W to `out`: float16, bfloat16 or float32 [n, k] in device memory, with any
 * strides that keep its rows, or its columns, apart. Each value is computed in float32, which is
 * exact for 16-bit scales without offsets, and then rounded to the type of `out`. A whole layer
 * gives the W by which it multiplies, and borrows 8 * n * k bytes from the context to do so. */
QK_API qk_status qk_dequantize(const qk_weights *weights, const qk_tensor *out, qk_stream stream);

typedef struct qk_sizes {
  uint32_t struct_size;
  int32_t alignment; /* of a block and of a workspace; it divides 256 */
  int64_t block_size;
  int64_t workspace_size; /* enough for every qk_gemm of up to max_m rows */
} qk_sizes;

/* Fills `sizes` with upper bounds for any weights of this format. For a shard that begins inside a
 * group, give a group_size of 0 and the number of groups that it touches. uint8 zero points are
 * taken to be codes; if they may be larger, give float32 offsets too. With a codebook, only n, k,
 * has_transforms and flags matter. While n, and k with each group padded to 16 columns, are at most
 * 2^23, no workspace is larger than 256 MiB, or 322 MiB for a whole layer. */
QK_API qk_status qk_query_sizes(const qk_context *context, const qk_weights_format *format,
                                int64_t max_m, qk_sizes *sizes);

/* ---- Checkpoints ------------------------------------------------------------------------ */

/* A model's settings and tensors. docs/checkpoints.md says which files are read, and their limits.
 *
 * It belongs to no context, never changes, and may be shared by threads. Each pointer that it gives
 * is to memory that must not be written, and is valid until qk_close_checkpoint. Text is UTF-8. */
typedef struct qk_checkpoint qk_checkpoint;

typedef struct qk_checkpoint_options {
  uint32_t struct_size;
  int32_t strict; /* 1: what would be a warning is refused */
  /* The text of config.json, or of its quantization_config alone, to be used in place of the
   * folder's configs. NULL: those are read. */
  const char *config;
  int64_t config_size; /* 0: up to the first NUL */
} qk_checkpoint_options;

/* Maps the tensors of a Hugging Face folder, checks them against its configs, and makes a handle
 * for qk_close_checkpoint. Its files must not be written until then. NULL options are the defaults.
 * With a config among the options, `path` may be NULL: that gives no entries, and serves
 * qk_attach_checkpoint. A scheme that the library cannot compute is QK_UNSUPPORTED.
 *
 * `path` may also be a GGUF file, or any part of a split one. Its metadata is then the config, a
 * JSON object with keys such as "general.architecture". A quantized "NAME.weight" is the layer
 * "NAME" or, for a stack of experts, the layers "NAME.0", "NAME.1" and so on. One of a type that
 * the library does not compute is listed, and only describing it is QK_UNSUPPORTED. */
QK_API qk_status qk_open_checkpoint(const char *path, const qk_checkpoint_options *options,
                                    qk_checkpoint **checkpoint);

/* Blocking. For a host that reads the files itself: makes a handle, for qk_close_checkpoint, with
 * the settings of `base` and these tensors alone, which the caller keeps alive. They have their
 * full names, as in "lm_head.qweight", and may be one layer's or up to 2^20. `base` may be closed
 * first. `context` may be NULL if all are in host memory. Its warnings are about the tensors.
 *
 * A tensor's data may be NULL. Its layer is then listed as far as shapes tell, but not described.
 */
QK_API qk_status qk_attach_checkpoint(qk_context *context, const qk_checkpoint *base,
                                      const qk_tensor *tensors, int32_t tensor_count,
                                      qk_stream stream, qk_checkpoint **checkpoint);

/* Gives up the handle; NULL is allowed. Weights that were packed from it remain usable. */
QK_API qk_status qk_close_checkpoint(qk_checkpoint *checkpoint);

typedef struct qk_checkpoint_info {
  uint32_t struct_size;
  int32_t warning_count;
  const char *const *warnings; /* for people to read; show them */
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
  int64_t integer;  /* an integer; 0 or 1 for a boolean; the length of a list; a text's size */
  double number;    /* an integer or a float */
  const char *text; /* a NUL follows it, but it may hold some too; NULL for the other kinds */
} qk_setting;

/* Fills `setting` from config.json. `name` is a JSON Pointer that may lack its first slash, such as
 * "hidden_size", "rope_scaling/factor" or "eos_token_id/0". */
QK_API qk_status qk_get_setting(const qk_checkpoint *checkpoint, const char *name,
                                qk_setting *setting);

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
  /* A tensor's type as numpy or ml_dtypes calls it, such as "bfloat16". A layer's scheme, for
   * people to read; those change between releases. */
  const char *type_name;
  qk_dtype dtype;   /* of a tensor; 0 if no qk_dtype is its type */
  qk_layout layout; /* of a layer */
  int64_t rank;
  const int64_t *shape; /* a layer's is [n, k] */
  int64_t size;         /* of all its tensors */
} qk_entry;

/* Fills `entry`, and reads no tensor. Entries are in the order of their names, with 2 before 10. */
QK_API qk_status qk_get_entry(const qk_checkpoint *checkpoint, int64_t index, qk_entry *entry);

/* The same by name. If there is no such entry, its kind is QK_ENTRY_NONE. */
QK_API qk_status qk_find_entry(const qk_checkpoint *checkpoint, const char *name, qk_entry *entry);

/* Fills `args`, and one of `parts` for each name, so that qk_pack_weights stacks those layers by
 * rows. Before that, the caller may shard the parts and give a block. Layers that cannot share one
 * qk_pack_args, as when their bits differ, are QK_UNSUPPORTED: describe each alone. */
QK_API qk_status qk_describe_layers(const qk_checkpoint *checkpoint, const char *const *names,
                                    int32_t count, qk_part *parts, qk_pack_args *args);

/* Fills `tensor` with a view of an entry that is no layer, and is not empty. Beyond a rank of 4,
 * the first dimensions are joined. If the entry's dtype is 0, the view is uint8 [size]. */
QK_API qk_status qk_describe_tensor(const qk_checkpoint *checkpoint, const char *name,
                                    qk_tensor *tensor);

/* Optional. Ends the use of one description of an entry, whose pointers must not be used again.
 * Once none is in use, its pages no longer count as the process's memory. */
QK_API qk_status qk_release_entry(const qk_checkpoint *checkpoint, const char *name);

/* ---- Products --------------------------------------------------------------------------- */

enum {
  /* y = x * W + bias + addend: n and k change places in every shape below. */
  QK_GEMM_TRANSPOSED = 1
};

/* A function f of each sum v, with its bias. Gated weights give f(v) * u, where v is the gate's sum
 * and u is up's. 0: none. */
typedef int32_t qk_activation;
enum {
  QK_ACTIVATION_SILU = 1,       /* v * sigmoid(v) */
  QK_ACTIVATION_GELU_TANH = 2,  /* v * sigmoid(sqrt(8 / pi) * (v + 0.044715 * v^3)) */
  QK_ACTIVATION_GELU = 3,       /* v * Phi(v), the normal distribution function */
  QK_ACTIVATION_SWIGLU_OAI = 4, /* gated only: v * sigmoid(alpha * v) * (u + 1), as in gpt-oss */
  QK_ACTIVATION_RELU2 = 5       /* max(v, 0)^2 */
};

/* What x MAY be rounded to, with scales that the call works out, where that is faster. It is always
 * safe to give, and qk_plan_gemm tells whether it is used. Weights are never rounded. 0: x is
 * taken as it is. */
typedef int64_t qk_x_precision;
enum {
  QK_X_PRECISION_FP8 = 1, /* E4M3 */
  QK_X_PRECISION_INT8 = 2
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
  /* NULL, with a size of 0: the context's pool serves, in stream order. A graph that captures the
   * call then owns one for as long as it lives, and copies of that graph must not run at once.
   * Otherwise it is aligned as qk_query_sizes says, and the call allocates nothing. Its contents
   * matter neither before nor after the call; calls that may overlap each need one. */
  void *workspace;
  int64_t workspace_size;
  uint64_t flags; /* QK_GEMM_* */
  /* [k], or NULL. Each row of x is taken as norm_gain * x / sqrt(mean(x * x) + norm_eps). */
  const void *norm_gain;
  double norm_eps;          /* positive; 0 without a norm_gain */
  qk_dtype norm_gain_type;  /* any float type; 0: x_type */
  qk_activation activation; /* with gated weights, y and the addend have n / 2 columns */
  double alpha;             /* of QK_ACTIVATION_SWIGLU_OAI; 0: 1.702 */
  /* For gated weights: first v becomes min(v, limit), and u is clamped to +-limit. It may be
   * infinite. 0: 7 with QK_ACTIVATION_SWIGLU_OAI, else none. */
  double limit;
  qk_x_precision x_precision;
} qk_gemm_args;

/* Compute. y = activation(norm(x) * W^T + bias) + addend, summed in float32 and rounded once. The
 * same call on the same device gives the same bits every time; without QK_CONTEXT_BATCH_INVARIANT,
 * a row's bits may differ with m. A NaN or an infinity in a row of x reaches only that row of y.
 *
 * The norm is right for any finite x, and may round its result to x's precision. A norm or an
 * activation is QK_UNSUPPORTED in a transposed product, and with a whole QuIP# layer.
 *
 * A whole QuIP# layer needs a workspace on every device. With 16-bit x, its two transforms and its
 * matrix pass each row on as float16, scaled so that it cannot overflow. */
QK_API qk_status qk_gemm(const qk_weights *weights, const qk_gemm_args *args, qk_stream stream);

/* Compute. qk_gemm for 4-bit integers, 8-bit integers and the E8P codebooks, at any m, with dense x
 * and y, and x, bias and y all of `dtype`: QK_FLOAT16 or QK_BFLOAT16. The bias may be NULL. Other
 * weights are refused. */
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
  qk_x_precision x_precision; /* what x would be rounded to: that of the arguments, or 0 */
} qk_gemm_plan;

/* Fills `plan` with what qk_gemm would do. Pointers in `args` matter only for their alignment, and
 * may be NULL; a norm_eps asks for the norm. */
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
  /* At most 2^22: a power of two r times an order of 1, 12, 20, 28, 36, 52, 60, 108, 116, 124, 140,
   * 156 or 172. */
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
  /* For a pruned table, else NULL: contiguous int32 [original rows], which gives each index its
   * row, or -1 to skip it. As in PyTorch, a mapping that is just [0] means no pruning. */
  const qk_tensor *mapping;
} qk_embedding_args;

/* Blocking. Quantizes `weight`, float16, bfloat16 or float32 [rows, dim], into args->rows. Each may
 * be in host or device memory. Fused rows get the bytes of PyTorch's prepack. Padding is not
 * written, and the mapping is not read. Values that are not finite, or too large for the layout,
 * are refused. */
QK_API qk_status qk_quantize_embedding(qk_context *context, const qk_embedding_args *args,
                                       const qk_tensor *weight, qk_stream stream);

/* Makes a handle, for qk_destroy_embedding, on rows and a mapping in device memory, without
 * touching them. The caller keeps them alive, and may change them in stream order. */
QK_API qk_status qk_attach_embedding(qk_context *context, const qk_embedding_args *args,
                                     qk_embedding_table **table);

/* Gives up the handle; NULL is allowed. Enqueued calls and graphs need only its context. */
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
  QK_FAULT_EXPERT = 4,    /* of qk_moe: ids[position] is neither -1 nor an expert or in the map */
  QK_FAULT_EXPERT_MAP = 5 /* expert_map[position] is neither -1 nor an expert */
};

/* Where a call notes a fault. It takes one, which need not be the first, and keeps it until the
 * caller zeroes it again. Read it once the stream has run the call. */
typedef struct qk_fault {
  uint32_t struct_size; /* may be 0, for the fields up to `feature`, so that a memset clears it */
  qk_fault_kind kind;
  int64_t position;
  int64_t value;   /* what was found there */
  int64_t feature; /* -1 in qk_gather_rows and qk_moe */
} qk_fault;

/* A call has one or more *features*, each with a table and bag_count bags. Bag b of feature f is
 * number i = f * bag_count + b, and holds the positions from offsets[i] up to offsets[i + 1].
 * Row b of y holds that bag of every feature, side by side. A bag with no rows gives zeros.
 *
 * `tables` and `feature_tables` are in host memory; every other pointer is to device memory. */
typedef struct qk_embedding_bag_args {
  uint32_t struct_size;
  qk_pooling pooling;
  const qk_embedding_table *const *tables; /* all of one context */
  const int32_t *feature_tables;           /* each feature's place in `tables`; NULL: its own */
  int32_t table_count;
  int32_t feature_count;       /* 0: table_count */
  qk_dtype index_type;         /* QK_INT32 or QK_INT64 */
  qk_dtype offset_type;        /* likewise; 0: index_type */
  qk_dtype y_type;             /* QK_FLOAT16, QK_BFLOAT16 or QK_FLOAT32; 0: QK_FLOAT32 */
  int32_t include_last_offset; /* 1: one more offset ends the last bag; 0: index_count does */
  int64_t bag_count;           /* 0 does nothing */
  int64_t index_count;
  const void *indices; /* may be NULL with an index_count of 0 */
  /* NULL: the bags share the indices equally. With one index a bag, that is a plain lookup, which
   * gives the values of qk_dequantize_embedding. */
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
 * A bad index is skipped. After a bad offset, y holds unspecified values. Neither is followed, nor
 * harms a later call. The fault goes to args->fault if there is one. Otherwise a CUDA context
 * returns QK_BAD_INDEX as qk_report_faults says, and a CPU context from this call. */
QK_API qk_status qk_embedding_bag(const qk_embedding_bag_args *args, qk_stream stream);

/* Compute. qk_embedding_bag for sums over one 4-bit or 8-bit table, with bag_count offsets and a
 * dense y. `offsets` and `sample_weights` may be NULL. A table of another width is refused. */
QK_API qk_status qk_embedding_bag_4bit(const qk_embedding_table *table, int64_t bag_count,
                                       int64_t index_count, const int64_t *indices,
                                       const int64_t *offsets, const float *sample_weights,
                                       float *y, qk_stream stream);
QK_API qk_status qk_embedding_bag_8bit(const qk_embedding_table *table, int64_t bag_count,
                                       int64_t index_count, const int64_t *indices,
                                       const int64_t *offsets, const float *sample_weights,
                                       float *y, qk_stream stream);

/* A workspace_size, of at most 32 MiB, that is enough for any call on these tables with up to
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
 * head can also be its table of tokens. An index outside 0 to n - 1 gives zeros, and a fault as in
 * qk_embedding_bag. A whole QuIP# layer is QK_UNSUPPORTED. */
QK_API qk_status qk_gather_rows(const qk_weights *weights, const qk_gather_args *args,
                                qk_stream stream);

/* ---- Mixtures of experts ---------------------------------------------------------------- */

/* The experts of one layer, packed for one device. With a hidden size H and a width I, each has an
 * *up* matrix, [I, H] or gated [2 * I, H], and a *down* matrix, [H, I], and computes
 *
 *   expert(x) = activation(x * up^T + its bias) * down^T + its bias.
 *
 * All have the same two formats, of which neither has a codebook. Like weights, they are one block,
 * which may be the caller's and may be copied, but never stored. There are at most 1024, and H and
 * I are at most 2^20. */
typedef struct qk_experts qk_experts;

enum {
  QK_EXPERT_INTERLEAVED = 1 /* the rows of a gated `up` are gate, up, gate, ..., as in gpt-oss */
};

/* The tensors of one expert, in host or device memory. */
typedef struct qk_expert {
  uint32_t struct_size;
  uint32_t flags; /* QK_EXPERT_* */
  /* As for qk_pack_weights, with neither a block nor a format. For a shard of the width, take some
   * rows of the gate and of up, and the same columns of down. */
  const qk_pack_args *up;
  const qk_pack_args *down;
  const qk_tensor *gate_bias; /* floats [I], [I] and [H]; each may be NULL, for zeros */
  const qk_tensor *up_bias;
  const qk_tensor *down_bias;
} qk_expert;

enum {
  QK_EXPERTS_WEIGHT_ON_INPUT = 1, /* as in Llama 4: expert(r * x), in place of r * expert(x) */
  QK_EXPERTS_BIASES = 2           /* the block has biases; any among `experts` implies this */
};

typedef struct qk_experts_args {
  uint32_t struct_size;
  int32_t count;
  qk_activation activation; /* this, alpha and limit as in qk_gemm_args */
  uint32_t flags;           /* QK_EXPERTS_* */
  double alpha;
  double limit;
  const qk_expert *experts; /* [count]; NULL: qk_pack_expert will give each */
  /* With `experts` these may be NULL, for the narrowest formats that hold them all. */
  const qk_weights_format *up_format;
  const qk_weights_format *down_format;
  void *block; /* these three as in qk_pack_args */
  int64_t block_size;
  uint64_t block_flags;
} qk_experts_args;

/* Blocking. Packs the experts, or only makes room for them, and makes a handle for
 * qk_destroy_experts. Bad input leaves the caller's block unchanged, and a block in use is replaced
 * as by qk_pack_weights. Each expert may have its own activation order, if its groups have the same
 * sizes as the others'. */
QK_API qk_status qk_pack_experts(qk_context *context, const qk_experts_args *args, qk_stream stream,
                                 qk_experts **experts);

/* Blocking. Fills both formats with what qk_pack_experts would give, without reading the codes or
 * args->block. */
QK_API qk_status qk_plan_experts(qk_context *context, const qk_experts_args *args, qk_stream stream,
                                 qk_weights_format *up_format, qk_weights_format *down_format);

/* Blocking. Packs one expert into its place, or on bad input changes nothing. Handles and graphs on
 * the block then give the new values. No call on it may be running in another stream. */
QK_API qk_status qk_pack_expert(qk_experts *experts, int32_t index, const qk_expert *expert,
                                qk_stream stream);

/* Makes a handle, for qk_destroy_experts, on a copy of a block that holds all of its experts. If
 * `args` gives only the block, this is blocking, as qk_attach_weights is. If it also gives all else
 * but `experts`, this is like qk_attach_weights_as. */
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
  /* In the block, or NULL: [count, the rows of up], with the gate's first, and [count, H]. */
  const float *up_biases;
  const float *down_biases;
  int64_t hidden_size; /* H */
  int64_t width;       /* I */
} qk_experts_info;

/* Fills `info`. */
QK_API qk_status qk_get_experts_info(const qk_experts *experts, qk_experts_info *info);

typedef int32_t qk_projection;
enum { QK_PROJECTION_UP = 1, QK_PROJECTION_DOWN = 2 };

/* Makes a handle, for qk_destroy_weights, on one matrix where it lies, which tells its format,
 * unpacks and multiplies as any weights do. It keeps a block of the library's alive. */
QK_API qk_status qk_get_expert_weights(const qk_experts *experts, int32_t index,
                                       qk_projection projection, qk_weights **weights);

/* Fills `sizes` with the exact block_size of experts with these formats, and a workspace_size that
 * is enough for every qk_moe of up to max_tokens. It reads neither args->experts nor args->block.
 * While H and I are at most 2^15, no workspace is larger than 576 MiB. */
QK_API qk_status qk_query_experts_sizes(const qk_context *context, const qk_experts_args *args,
                                        int64_t max_tokens, int32_t top_k, qk_sizes *sizes);

enum {
  /* y is [tokens * top_k, H], and so is the addend: each choice has a row, and none are added. */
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
  const void *ids;      /* dense [tokens, top_k] */
  const void *weights;  /* the router's, likewise; NULL: all are 1 */
  void *y;              /* [tokens, H]; it overlaps nothing else, but may be the addend */
  int64_t y_stride;
  const void *addend; /* [tokens, H], such as the output of shared experts, or NULL */
  int64_t addend_stride;
  /* For expert parallelism, else NULL: each id's place among these experts, or -1 to skip it. */
  const int32_t *expert_map;
  int64_t map_length; /* at most 2^20; 0 without a map */
  qk_fault *fault;    /* as in qk_embedding_bag_args */
  void *workspace;    /* these two as in qk_gemm_args */
  int64_t workspace_size;
  uint64_t flags;             /* QK_MOE_* */
  qk_x_precision x_precision; /* for the inputs of both products */
} qk_moe_args;

/* Compute. Row t of y is the addend plus the sum over j of weights[t, j] * expert[ids[t, j]](x[t]).
 * The host reads nothing, so a graph may be replayed with other ids. It gives the same bits every
 * time, and with QK_CONTEXT_BATCH_INVARIANT a token's do not depend on the others.
 *
 * Each product is as accurate as qk_gemm's. The activation's result and each expert's output may be
 * rounded to x's type, and the last sum is in float32.
 *
 * An id of -1 is skipped: its weight may be a NaN, and so may a row of x with no other id. A
 * repeated id counts each time. Any other bad id, or entry of the map, is skipped too, and is a
 * fault as in qk_embedding_bag. Experts that have yet to be packed are refused. */
QK_API qk_status qk_moe(const qk_experts *experts, const qk_moe_args *args, qk_stream stream);

/* As qk_plan_gemm. */
QK_API qk_status qk_plan_moe(const qk_experts *experts, const qk_moe_args *args,
                             qk_gemm_plan *plan);

#ifdef __cplusplus
}
#endif

#endif /* QKERNELS_H */
