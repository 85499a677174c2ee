#include "lib/ops/weights/block.h"

#include <cstddef>
#include <functional>
#include <string_view>
#include <type_traits>

#include "lib/core/build_id.h"
#include "lib/core/error.h"
#include "lib/core/formats/codebook.h"

namespace qk {
namespace {

constexpr std::array<char, 8> kMagic = {'q', 'k', 'e', 'r', 'n', 'e', 'l', 's'};

static_assert(std::has_unique_object_representations_v<BlockHeader>, "padding would be hashed");

uint64_t checksum_of(const BlockHeader &header) {
  return std::hash<std::string_view>{}(
      {reinterpret_cast<const char *>(&header), offsetof(BlockHeader, checksum)});
}

const char *name_of(qk_device_type type) { return type == QK_DEVICE_CPU ? "CPU" : "CUDA"; }

}  // namespace

BlockHeader make_header(const Backend &backend, const WeightFormat &format, int64_t groups,
                        int64_t group_size) {
  BlockHeader header{kMagic, build_id(), backend.device().type, format, groups, group_size};
  header.checksum = checksum_of(header);
  return header;
}

void require_own_header(const Backend &backend, const BlockHeader &header) {
  require(header.magic == kMagic, "block does not begin with the header of packed weights");
  require(header.build_id == build_id(),
          "block was packed by another build of the library; pack it again from its tensors");
  require(header.checksum == checksum_of(header), "block has a damaged header");
  require(header.device_type == backend.device().type, "block was packed for a ",
          name_of(header.device_type), " device, but this is a ", name_of(backend.device().type),
          " context; unpack the weights there and pack them here");
}

BlockSections block_sections(const Backend &backend, const WeightFormat &format) {
  constexpr int64_t kIndexBytes = sizeof(int32_t);
  const auto aligned = [](int64_t bytes) { return round_up(bytes, kAllocationAlignment); };
  BlockSections at{};
  at.payload = aligned(sizeof(BlockHeader));
  at.group_of_span = at.payload + aligned(backend.products().payload_bytes(format));
  at.column_map = at.group_of_span + aligned(format.spans() * kIndexBytes);
  at.layer_scales =
      at.column_map + aligned(format.has_column_map ? format.stored_k * kIndexBytes : 0);
  const int64_t scales = format.has_transforms ? layer_scale_count(format.n, format.k) : 0;
  at.end = at.layer_scales + aligned(scales * size_of(DType::kFloat32));
  return at;
}

void require_usable(const Backend &backend, const Placement &placement, int64_t bytes) {
  require(is_aligned(placement.block, kAllocationAlignment), "block is at ", placement.block,
          ", but must be aligned to ", kAllocationAlignment, " bytes");
  require(placement.size >= bytes, "block_size is ", placement.size, ", but these weights need ",
          bytes, " bytes; qk_query_sizes gives a bound");
  backend.require_addressable(placement.block, "block", nullptr);
}

}  // namespace qk
