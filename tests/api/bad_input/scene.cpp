#include "tests/api/bad_input/scene.h"

#include <algorithm>
#include <cstddef>

#include "lib/ops/weights/block.h"
#include "tests/support/quantize_call.h"

namespace qk::test {
namespace {

template <typename Value>
Bytes bytes_of(const Value &value) {
  const auto *first = reinterpret_cast<const uint8_t *>(&value);
  return {first, first + sizeof value};
}

Bytes block_bytes(qk_context *context, const Block &block) {
  Bytes bytes(block.size);
  copy(context, bytes.data(), block.data, block.size);
  return bytes;
}

Bytes with_byte_changed(Bytes bytes, size_t at) {
  bytes.at(at) ^= 1;
  return bytes;
}

template <typename Struct>
void make_unwritten(Passed<Struct> &result) {
  std::ranges::fill(result.view().bytes.subspan(sizeof result.struct_size), kUnwritten);
}

OwnedCheckpoint write_and_open(const Folder &folder) {
  std::vector<FileTensor> tensors = gptq_layer("up");
  tensors.push_back(file_tensor("up.bias", "F32", {kLayerRows}, std::vector<float>(kLayerRows)));
  folder.write("config.json", kGptqConfig);
  folder.write_tensors("model.safetensors", tensors);
  return folder.open();
}

}  // namespace

Scene::Scene(qk_context *given)
    : context(given),
      plain(random_weights({.n = kN, .k = kK})),
      floats(random_matrix(QK_FLOAT16, kN, kK, 1)),
      int4(pack(context, plain)),
      int8(pack(context, random_weights({.n = kN, .k = kK, .bits = 8}))),
      layer(quantize_to_layer(context, floats.tensor())),
      plain_experts({.count = 10, .hidden = kK, .width = kN / 2, .biases = true}),
      experts(plain_experts.pack(context)),
      pruned_table(context, {.rows = kN, .dim = kK, .bits = 4, .pruned = true}),
      byte_table(context, {.rows = kN, .dim = kK, .bits = 8}),
      other_context(create_context(QK_DEVICE_CPU)),
      other_table(other_context.get(), {}),
      checkpoint(write_and_open(folder)),
      x(context, random_matrix(QK_FLOAT16, kM, kK, 2)),
      bias(context, random_matrix(QK_FLOAT16, 1, kN, 3)),
      addend(context, random_matrix(QK_FLOAT16, kM, kN, 4)),
      indices(context, bytes_of(std::array<int64_t, kIndices>{3, 1, 4, 1, 5, 9, 2, 6})),
      offsets(context, bytes_of(std::array<int64_t, 2 * kM>{0, 1, 2, 3, 4, 5, 6, 7})),
      sample_weights(context, random_matrix(QK_FLOAT32, 1, kIndices, 5)),
      out(context, std::ssize(floats.bytes)),
      workspace(context, 4096),
      block(context, sizes_for(context, format_of(int4.get()), 0).block_size),
      experts_block(context, info_of(experts.get()).block_size / 8),
      block_copy(context, block_bytes(context, block_of(int4.get()))),
      foreign_block(context,
                    with_byte_changed(block_copy.download(), offsetof(BlockHeader, build_id))),
      damaged_block(context,
                    with_byte_changed(block_copy.download(), offsetof(BlockHeader, format))) {}

void Scene::reset() const {
  out.upload(Bytes(out.size(), kUnwritten));
  block.upload(Bytes(block.size(), kUnwritten));
  experts_block.upload(Bytes(experts_block.size(), kUnwritten));
}

std::vector<Bytes> Scene::memory() const {
  return {out.download(),
          block.download(),
          experts_block.download(),
          block_bytes(context, {info_of(experts.get()).block, info_of(experts.get()).block_size}),
          workspace.download(),
          x.download().bytes,
          indices.download(),
          pruned_table.rows.download().bytes,
          pruned_table.mapping.download().bytes,
          block_bytes(context, block_of(int4.get()))};
}

Results::~Results() {
  if (context != unset<qk_context>()) {
    qk_destroy(context);
  }
  if (has_weights()) {
    qk_destroy_weights(weights);
  }
  if (experts != unset<qk_experts>()) {
    qk_destroy_experts(experts);
  }
  if (table != unset<qk_embedding_table>()) {
    qk_destroy_embedding(table);
  }
  if (checkpoint != unset<qk_checkpoint>()) {
    qk_close_checkpoint(checkpoint);
  }
  if (memory != unset<void>()) {
    qk_free(owner_, memory);
  }
  if (stream != unset<CUstream_st>()) {
    qk_destroy_stream(owner_, stream);
  }
}

Arguments::Arguments(const Scene &given) : scene(given) {
  uint8_t *const y = scene.out.data();
  out.data = rows.data = y;
  unpacked[0].data = y;
  unpacked[1].data = y + Scene::kN * Scene::kK;

  for (qk_tensor *matrix : std::array<qk_tensor *, 3>{&out, &rows, &unpacked[1]}) {
    matrix->strides[0] = matrix->shape[1];  // spelt out, so that one can be changed alone
    matrix->strides[1] = 1;
  }

  mapping.dtype = QK_INT32;
  mapping.data = scene.pruned_table.mapping.data();
  mapping.rank = 1;
  mapping.shape[0] = scene.pruned_table.index_limit();

  options.device_type = QK_DEVICE_CPU;
  options.cpu_threads = 1;

  part.tensors = sources.data();
  part.tensor_count = 2;
  pack.layout = QK_LAYOUT_PLAIN;
  pack.parts = &part;
  pack.part_count = 1;
  pack.format = &format;
  quantize.weight = &weight;
  pack.bits = quantize.bits = scene.plain.bits;
  pack.group_size = quantize.group_size = scene.plain.group_size;
  pack.block = quantize.block = scene.block.data();
  pack.block_size = quantize.block_size = scene.block.size();

  gemm.x_type = hadamard.x_type = QK_FLOAT16;
  gemm.m = hadamard.m = Scene::kM;
  gemm.x = hadamard.x = scene.x.data();
  gemm.y = hadamard.y = bag.y = y;
  gemm.bias = scene.bias.data();
  gemm.addend = scene.addend.data();
  hadamard.length = Scene::kK;

  bag.tables = tables.data();
  bag.table_count = 2;
  bag.feature_tables = feature_tables.data();
  bag.index_type = QK_INT64;
  bag.bag_count = Scene::kM;
  bag.index_count = Scene::kIndices;
  bag.indices = scene.indices.data();
  bag.offsets = scene.offsets.data();
  bag.sample_weights = reinterpret_cast<const float *>(scene.sample_weights.data());

  gather.index_type = QK_INT64;
  gather.index_count = Scene::kIndices;
  gather.indices = scene.indices.data();
  gather.y = y;

  expert.up = &expert_up;
  listed.count = 1;
  listed.experts = &expert;
  listed.block = scene.experts_block.data();
  listed.block_size = scene.experts_block.size();
  ok(qk_plan_experts(context, &listed, nullptr, &up_format, &down_format));
  declared.experts = nullptr;
  declared.up_format = &up_format;
  declared.down_format = &down_format;
  declared.block = const_cast<void *>(info_of(experts).block);
  declared.block_size = info_of(experts).block_size;

  moe.x_type = QK_FLOAT16;
  moe.id_type = QK_INT64;
  moe.top_k = Scene::kIndices / Scene::kM;
  moe.tokens = Scene::kM;
  moe.x = moe.addend = scene.x.data();
  moe.ids = scene.indices.data();
  moe.weights = scene.sample_weights.data();
  moe.y = y;

  attached.name = "norm.weight";
  ok(qk_describe_tensor(checkpoint, name, &told_tensor));  // so that it can be released

  make_unwritten(contents);
  make_unwritten(setting);
  make_unwritten(entry);
  make_unwritten(told_part);
  make_unwritten(told_pack);
  make_unwritten(told_tensor);
  make_unwritten(experts_info);
  make_unwritten(told_down_format);
  make_unwritten(info);
  make_unwritten(told_format);
  make_unwritten(sizes);
  make_unwritten(plan);
}

void Arguments::replace_handles(void *handle) {
  context = static_cast<qk_context *>(handle);
  weights = int8 = layer = static_cast<qk_weights *>(handle);
  tables.fill(static_cast<qk_embedding_table *>(handle));
  checkpoint = static_cast<qk_checkpoint *>(handle);
  experts = static_cast<qk_experts *>(handle);
  to_destroy = handle;
}

Bytes Arguments::image() const { return bytes_of(*this); }

}  // namespace qk::test
