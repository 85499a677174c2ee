// Handles and buffers on which every call of the C interface can run, and good arguments for each.
#pragma once

#include <array>
#include <span>

#include "tests/support/embeddings.h"
#include "tests/support/experts.h"
#include "tests/support/folder.h"
#include "tests/support/plain_weights.h"

namespace qk::test {

struct Scene {
  static constexpr int64_t kM = 4;
  static constexpr int64_t kN = 64;   // of the weights, and the rows of the tables
  static constexpr int64_t kK = 256;  // likewise, and their columns
  static constexpr int64_t kIndices = 8;

  explicit Scene(qk_context *given);

  // Makes `out` and `block` unwritten again.
  void reset() const;

  // All the device memory that a call could spoil.
  [[nodiscard]] std::vector<Bytes> memory() const;

  qk_context *context;
  PlainWeights plain;
  HostMatrix floats;
  OwnedWeights int4;
  OwnedWeights int8;
  OwnedWeights layer;          // needs a workspace on every device
  PlainExperts plain_experts;  // each up is [kN, kK]
  OwnedExperts experts;
  Table pruned_table;  // of 4 bits
  Table byte_table;
  OwnedContext other_context;
  Table other_table;
  Folder folder;
  OwnedCheckpoint checkpoint;  // with the layer "up" and its bias

  DeviceMatrix x;
  DeviceMatrix bias;
  DeviceMatrix addend;
  DeviceBuffer indices;
  DeviceBuffer offsets;
  DeviceMatrix sample_weights;
  DeviceBuffer out;  // where every call writes
  DeviceBuffer workspace;
  DeviceBuffer block;          // for packing into
  DeviceBuffer experts_block;  // likewise
  DeviceBuffer block_copy;     // these three hold `int4`
  DeviceBuffer foreign_block;
  DeviceBuffer damaged_block;
};

// A struct with room to grow, as bytes.
struct StructView {
  std::span<uint8_t> bytes;
  uint32_t &struct_size;
  int64_t &tail;
  bool &is_null;
};

template <typename Struct>
struct Passed : Struct {
  explicit Passed(const Struct &value = sized<Struct>()) : Struct(value) {}

  Struct *get() { return is_null ? nullptr : this; }
  StructView view() {
    return {{reinterpret_cast<uint8_t *>(static_cast<Struct *>(this)), sizeof(Struct)},
            this->struct_size,
            tail,
            is_null};
  }

  int64_t tail = 0;  // what a later release might add
  bool is_null = false;
};

// What calls return through pointers. Each starts as a value that no call gives.
class Results {
 public:
  explicit Results(qk_context *owner) : owner_(owner) {}
  ~Results();
  Results(const Results &) = delete;
  Results &operator=(const Results &) = delete;

  [[nodiscard]] bool has_weights() const { return weights != unset<qk_weights>(); }

  qk_context *context = unset<qk_context>();
  qk_weights *weights = unset<qk_weights>();
  qk_experts *experts = unset<qk_experts>();
  qk_embedding_table *table = unset<qk_embedding_table>();
  qk_checkpoint *checkpoint = unset<qk_checkpoint>();
  void *memory = unset<void>();
  qk_stream stream = unset<CUstream_st>();
  const void *block = unset<void>();
  int64_t size = -1;

 private:
  template <typename Target>
  static Target *unset() {
    static std::max_align_t marker;
    return reinterpret_cast<Target *>(&marker);
  }

  qk_context *owner_;
};

// The arguments of every call. A test spoils one, then makes a call that takes it.
struct Arguments {
  explicit Arguments(const Scene &given);

  // Puts this in the place of whichever handle a call takes.
  void replace_handles(void *handle);

  // All of its own bytes, among which are the results and the structs to be filled.
  [[nodiscard]] Bytes image() const;

  const Scene &scene;
  qk_context *context = scene.context;
  const qk_weights *weights = scene.int4.get();
  const qk_weights *int8 = scene.int8.get();
  const qk_weights *layer = scene.layer.get();
  std::array<const qk_embedding_table *, 2> tables{scene.pruned_table.handle.get(),
                                                   scene.byte_table.handle.get()};
  const qk_checkpoint *checkpoint = scene.checkpoint.get();
  qk_experts *experts = scene.experts.get();
  qk_context *attaching_context = scene.context;
  void *to_destroy = nullptr;

  Results results{scene.context};
  qk_context **new_context = &results.context;
  qk_weights **new_weights = &results.weights;
  qk_experts **new_experts = &results.experts;
  qk_embedding_table **new_table = &results.table;
  qk_checkpoint **new_checkpoint = &results.checkpoint;
  void **new_memory = &results.memory;
  qk_stream *new_stream = &results.stream;
  int64_t *new_size = &results.size;

  void *destination = scene.out.data();
  const void *source = scene.x.data();
  int64_t size = 256;
  const void *block = scene.block_copy.data();
  int64_t block_size = scene.block_copy.size();
  uint64_t block_flags = 0;
  int64_t max_m = Scene::kM;

  std::vector<qk_tensor> sources = scene.plain.tensors();  // codes and scales
  std::vector<qk_tensor> unpacked = sources;
  const qk_tensor *unpacked_list = unpacked.data();
  int32_t unpacked_count = 2;
  std::array<int32_t, 2> feature_tables{1, 0};

  const char *path = scene.folder.path();
  const char *name = "up.bias";
  const char *layer_name = "up";
  const char *const *layer_names = &layer_name;
  int32_t layer_count = 1;
  int32_t attached_count = 1;
  int64_t index = 0;
  Passed<qk_checkpoint_options> opening;
  Passed<qk_tensor> attached{scene.floats.tensor()};
  Passed<qk_checkpoint_info> contents;
  Passed<qk_setting> setting;
  Passed<qk_entry> entry;
  Passed<qk_part> told_part;
  Passed<qk_pack_args> told_pack;
  Passed<qk_tensor> told_tensor;

  Passed<qk_tensor> weight{scene.floats.tensor()};
  Passed<qk_tensor> out{scene.floats.tensor()};
  Passed<qk_tensor> rows{scene.pruned_table.rows.tensor()};
  Passed<qk_tensor> mapping;
  Passed<qk_context_options> options;
  Passed<qk_part> part;
  Passed<qk_pack_args> pack;
  Passed<qk_quantize_args> quantize;
  Passed<qk_weights_format> format{format_of(scene.int4.get())};
  Passed<qk_gemm_args> gemm;  // the flat calls take its fields
  Passed<qk_gather_args> gather;
  Passed<qk_hadamard_args> hadamard;
  Passed<qk_embedding_args> embedding{embedding_args(scene.pruned_table.spec, &rows, &mapping)};
  Passed<qk_embedding_bag_args> bag;  // likewise

  int32_t expert_index = 0;
  qk_projection projection = QK_PROJECTION_UP;
  Passed<qk_pack_args> expert_up{*scene.plain_experts.structs[0].up};
  Passed<qk_expert> expert{scene.plain_experts.structs[0]};
  Passed<qk_weights_format> up_format;
  Passed<qk_weights_format> down_format;
  qk_weights_format layer_format = format_of(layer);
  Passed<qk_experts_args> listed{scene.plain_experts.args};  // of that one expert
  Passed<qk_experts_args> declared{scene.plain_experts.args};
  Passed<qk_moe_args> moe;

  Passed<qk_experts_info> experts_info;
  Passed<qk_weights_format> told_down_format;
  Passed<qk_context_info> info;
  Passed<qk_weights_format> told_format;
  Passed<qk_sizes> sizes;
  Passed<qk_gemm_plan> plan;
};

}  // namespace qk::test
