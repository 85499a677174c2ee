#include "lib/ops/experts/block.h"

#include <cstddef>
#include <functional>
#include <string_view>
#include <utility>

#include "lib/core/error.h"
#include "lib/ops/activation.h"
#include "lib/ops/operands.h"

namespace qk {
namespace {

constexpr std::array<char, 8> kMagic = {'q', 'k', 'e', 'x', 'p', 'e', 'r', 't'};
constexpr int64_t kMaxExpertDimension = int64_t{1} << 20;

static_assert(sizeof(ExpertsSettings) == 32, "padding would be hashed");

uint64_t checksum_of(const ExpertsHeader &header) {
  return std::hash<std::string_view>{}(
      {reinterpret_cast<const char *>(&header), offsetof(ExpertsHeader, checksum)});
}

void require_matching(const WeightFormat &up, const WeightFormat &down) {
  if (!up.traits().is_scalar() || !down.traits().is_scalar()) {
    fail(QK_UNSUPPORTED, "experts cannot have a codebook");
  }
  require(!down.is_gated, "down is gated, but only up may be");
  const int64_t width = up.is_gated ? up.n / 2 : up.n;
  require(down.n == up.k && down.k == width, "down is [", down.n, ", ", down.k, "], but with ",
          up.is_gated ? "a gated" : "an ungated", " up of [", up.n, ", ", up.k, "] it must be [",
          up.k, ", ", width, "]");
  require(std::max(down.n, down.k) <= kMaxExpertDimension, "the hidden size is ", down.n,
          " and the width is ", down.k, ", but each is at most ", kMaxExpertDimension);
}

}  // namespace

Activation ExpertsHeader::activation() const {
  return read_activation(static_cast<qk_activation>(settings.activation), settings.alpha,
                         settings.limit, up.format.is_gated);
}

BlockHeader ExpertsHeader::identity() const {
  BlockHeader header;
  header.magic = magic;
  header.checksum = checksum;
  return header;
}

void require_expert_count(int64_t count) {
  require(count >= 1 && count <= kMaxExperts, "count is ", count, ", but there must be from 1 to ",
          kMaxExperts, " experts");
}

ExpertsHeader make_experts_header(const ExpertsSettings &settings, const BlockHeader &up,
                                  const BlockHeader &down) {
  require_expert_count(settings.count);
  require_flags(settings.flags, QK_EXPERTS_WEIGHT_ON_INPUT | QK_EXPERTS_BIASES, "QK_EXPERTS_*");
  require_matching(up.format, down.format);
  ExpertsHeader header{kMagic, settings, up, down};
  require(header.activation().is_present(), "there is no activation, but experts need one");
  header.checksum = checksum_of(header);
  return header;
}

void require_own_header(const Backend &backend, const ExpertsHeader &header) {
  require(header.magic == kMagic, "block does not begin with the header of packed experts");
  require_own_header(backend, header.up);
  require(header.checksum == checksum_of(header), "block has a damaged header");
}

ExpertsSections experts_sections(const Backend &backend, const ExpertsHeader &header) {
  const int64_t count = header.settings.count;
  int64_t end = 0;
  const auto take = [&end](int64_t bytes) {
    return std::exchange(end, end + round_up(bytes, kAllocationAlignment));
  };
  const int64_t bias_bytes = header.settings.has_biases() ? sizeof(float) : 0;
  ExpertsSections at{};
  take(sizeof header);
  at.up.stride = block_sections(backend, header.up.format).end;
  at.down.stride = block_sections(backend, header.down.format).end;
  at.up.first = take(count * at.up.stride);
  at.down.first = take(count * at.down.stride);
  at.up.biases = take(count * header.up.format.n * bias_bytes);
  at.down.biases = take(count * header.down.format.n * bias_bytes);
  at.end = end;
  return at;
}

}  // namespace qk
