// The decode loop of an inference engine that keeps control of its memory and its streams.
//
//   load   Q, K and V become one weight, packed into the engine's arena on a loading stream
//   once   a step through all layers is captured in a CUDA graph, with the engine's workspace
//   loop   copy tokens in, replay the graph, copy results out
//
// A layer is hidden += attention(hidden * QKV^T) * O^T. Here each token attends only to itself, so
// attention gives V, and the second product reads that where the first one left it.

#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <vector>

#include "checkpoint.h"
#include "runtime.h"

namespace {

constexpr int kLayers = 4;
constexpr int64_t kBatch = 8;
constexpr int kSteps = 3;
constexpr int kSkipped = 77;  // the exit status by which test runners know a skip

qk_tensor tensor(const char *name, qk_dtype dtype, const void *data,
                 std::initializer_list<int64_t> shape) {
  qk_tensor result{.struct_size = sizeof result,
                   .dtype = dtype,
                   .name = name,
                   .data = const_cast<void *>(data),
                   .rank = std::ssize(shape)};
  std::ranges::copy(shape, result.shape);
  return result;
}

std::vector<qk_tensor> tensors_of(const StoredMatrix &matrix) {
  std::vector tensors = {tensor("codes", QK_UINT8, matrix.codes.data(), {kWidth, kWidth}),
                         tensor("scales", QK_FLOAT16, matrix.scales.data(), {kWidth, kGroups})};
  if (matrix.activation_order) {
    tensors.push_back(tensor("g_idx", QK_INT32, matrix.g_idx.data(), {kWidth}));
  }
  return tensors;
}

class Model {
 public:
  Model(qk_context *context, Arena &arena, const std::vector<StoredLayer> &checkpoint)
      : hidden_(arena.take<__half>(kBatch * kWidth)),
        qkv_(arena.take<__half>(kBatch * 3 * kWidth)) {
    const Stream loading = make_stream();
    for (const auto &[query, key, value, output] : checkpoint) {
      layers_.push_back({.qkv = pack(context, arena, {&query, &key, &value}, loading.get()),
                         .output = pack(context, arena, {&output}, loading.get())});
    }
    workspace_ = arena.take(workspace_size_);
  }

  // The input of a step, and then its result: [kBatch, kWidth].
  [[nodiscard]] __half *hidden() const { return hidden_; }

  void enqueue_step(cudaStream_t stream) const {
    for (const Layer &layer : layers_) {
      enqueue(layer.qkv, {.x = hidden_, .y = qkv_}, stream);
      enqueue(layer.output,
              {.x = qkv_ + 2 * kWidth, .x_stride = 3 * kWidth, .y = hidden_, .addend = hidden_},
              stream);
    }
  }

 private:
  struct Layer {
    Weights qkv, output;
  };

  // Stacks the matrices by rows, straight from the host into a block of the arena.
  Weights pack(qk_context *context, Arena &arena, const std::vector<const StoredMatrix *> &matrices,
               cudaStream_t stream) {
    std::vector<std::vector<qk_tensor>> tensors;
    std::vector<qk_part> parts;
    tensors.reserve(matrices.size());
    for (const StoredMatrix *matrix : matrices) {
      const auto &list = tensors.emplace_back(tensors_of(*matrix));
      parts.push_back({.struct_size = sizeof(qk_part),
                       .tensor_count = static_cast<int32_t>(list.size()),
                       .tensors = list.data()});
    }

    const qk_weights_format format{.struct_size = sizeof format,
                                   .bits = 4,
                                   .n = kWidth * std::ssize(matrices),
                                   .k = kWidth,
                                   .group_size = matrices[0]->activation_order ? 0 : kGroupSize,
                                   .groups = kGroups,
                                   .scale_type = QK_FLOAT16};
    qk_sizes sizes{.struct_size = sizeof sizes};
    check(qk_query_sizes(context, &format, kBatch, &sizes));
    workspace_size_ = std::max(workspace_size_, sizes.workspace_size);

    // Nothing writes the block again, so a kernel may read it while the one before still runs.
    const qk_pack_args args{.struct_size = sizeof args,
                            .layout = QK_LAYOUT_PLAIN,
                            .parts = parts.data(),
                            .part_count = static_cast<int32_t>(parts.size()),
                            .bits = format.bits,
                            .group_size = format.group_size,
                            .block = arena.take(sizes.block_size),
                            .block_size = sizes.block_size,
                            .block_flags = QK_BLOCK_EARLY_READS};
    qk_weights *weights = nullptr;
    check(qk_pack_weights(context, &args, stream, &weights));
    return Weights(weights);
  }

  // Calls in one stream can share a workspace. With one, the library allocates nothing.
  void enqueue(const Weights &weights, qk_gemm_args args, cudaStream_t stream) const {
    args.struct_size = sizeof args;
    args.x_type = QK_FLOAT16;
    args.m = kBatch;
    args.workspace = workspace_;
    args.workspace_size = workspace_size_;
    check(qk_gemm(weights.get(), &args, stream));
  }

  std::vector<Layer> layers_;
  __half *hidden_;
  __half *qkv_;
  void *workspace_ = nullptr;
  int64_t workspace_size_ = 0;
};

void serve(qk_context *context) {
  std::mt19937 random;
  std::vector<StoredLayer> checkpoint;
  while (checkpoint.size() < kLayers) {
    checkpoint.emplace_back(random);
  }

  Arena arena(int64_t{64} << 20);
  const Model model(context, arena, checkpoint);
  const Stream owned_stream = make_stream();
  cudaStream_t stream = owned_stream.get();
  const Graph graph = capture(stream, [&] { model.enqueue_step(stream); });

  std::normal_distribution<float> normal;
  std::vector<__half> input(kBatch * kWidth);
  std::vector<__half> result(input.size());
  const size_t bytes = input.size() * sizeof(__half);
  for (int step = 0; step < kSteps; ++step) {
    std::ranges::generate(input, [&] { return __float2half(normal(random)); });
    check(cudaMemcpyAsync(model.hidden(), input.data(), bytes, cudaMemcpyHostToDevice, stream));
    check(cudaGraphLaunch(graph.get(), stream));
    check(cudaMemcpyAsync(result.data(), model.hidden(), bytes, cudaMemcpyDeviceToHost, stream));
    check(cudaStreamSynchronize(stream));

    const double error = relative_error(checkpoint, input, result);
    std::printf("step %d: relative error %.1e\n", step, error);
    if (!(error < 3e-3)) {
      throw std::runtime_error("that is more than rounding to float16 explains");
    }
  }
}

}  // namespace

int main() try {
  const qk_context_options options{.struct_size = sizeof options, .device_type = QK_DEVICE_CUDA};
  qk_context *context = nullptr;
  const qk_status status = qk_create(&options, &context);
  if (status == QK_DEVICE_UNAVAILABLE) {
    std::fprintf(stderr, "engine: this example needs a GPU (%s)\n", qk_last_error());
    return kSkipped;
  }
  check(status);
  serve(Context(context).get());
  return EXIT_SUCCESS;
} catch (const std::exception &error) {
  std::fprintf(stderr, "engine: %s\n", error.what());
  return EXIT_FAILURE;
}
