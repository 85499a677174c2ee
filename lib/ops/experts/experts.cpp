#include "lib/ops/experts/experts.h"

#include <algorithm>
#include <utility>

#include "lib/core/error.h"
#include "lib/ops/weights/description.h"

namespace qk {

Experts::Experts(std::shared_ptr<Backend> backend, const ExpertsHeader &header,
                 const Placement &placement, std::shared_ptr<void> owned)
    : backend_(std::move(backend)),
      header_(header),
      sections_(experts_sections(*backend_, header)),
      owned_(std::move(owned)),
      block_(static_cast<char *>(owned_ != nullptr ? owned_.get() : placement.block)),
      early_reads_(placement.early_reads),
      claim_(std::make_unique<Claim>(block_, sections_.end, header.identity())) {
  const ExpertsSettings &settings = header.settings;
  const auto projection = [&](qk_projection which, const ExpertsSections::Matrices &at) {
    const PackedWeights first = weights_of(0, which).packed();
    return Projection{first, at.stride,
                      dense_matrix(settings.has_biases() ? block_ + at.biases : nullptr,
                                   DType::kFloat32, settings.count, first.format.n)};
  };
  packed_ = {projection(QK_PROJECTION_UP, sections_.up),
             projection(QK_PROJECTION_DOWN, sections_.down), settings.count, header.activation(),
             (settings.flags & QK_EXPERTS_WEIGHT_ON_INPUT) != 0};
}

Weights Experts::weights_of(int index, qk_projection projection) const {
  require_place(index);
  const bool is_up = projection == QK_PROJECTION_UP;
  require(is_up || projection == QK_PROJECTION_DOWN, "projection is ", projection,
          ", but must be QK_PROJECTION_UP or QK_PROJECTION_DOWN");
  require(gaps_ == nullptr || gaps_->is_packed[index], "expert ", index, " has yet to be packed");
  const ExpertsSections::Matrices &at = is_up ? sections_.up : sections_.down;
  char *block = block_ + at.at(index);
  return {backend_,
          is_up ? header_.up : header_.down,
          {block, at.stride, early_reads_},
          owned_ == nullptr ? nullptr : std::shared_ptr<void>(owned_, block)};
}

void Experts::note_empty() {
  gaps_ = std::make_unique<Gaps>();
  gaps_->is_packed = std::vector<std::atomic<bool>>(packed_.count);
  gaps_->count = gaps_->is_packed.size();
}

void Experts::note_packed(int index) {
  if (gaps_ != nullptr && !gaps_->is_packed[index].exchange(true)) {
    --gaps_->count;
  }
}

void Experts::require_place(int index) const {
  claim_->require_current("experts");
  require(index >= 0 && index < header_.settings.count, "index is ", index,
          ", but must be from 0 to ", header_.settings.count - 1);
}

void Experts::note_use(qk_stream stream) const {
  claim_->require_current("experts");
  if (gaps_ != nullptr && gaps_->count != 0) {
    const auto gap = std::find(gaps_->is_packed.begin(), gaps_->is_packed.end(), false);
    require(gap == gaps_->is_packed.end(), "expert ", gap - gaps_->is_packed.begin(),
            " has yet to be packed; give each to qk_pack_expert first");
  }
  if (!claim_->is_captured() && backend_->is_capturing(stream)) {
    claim_->note_capture();
  }
}

ExpertsHeader declared_header(const Backend &backend, const ExpertsRequest &request) {
  if (!request.up_format || !request.down_format) {
    fail(QK_INVALID_ARGUMENT, request.up_format ? "down_format" : "up_format",
         " is NULL, but there are no tensors to tell the format");
  }
  return make_experts_header(request.settings, described_header(backend, *request.up_format),
                             described_header(backend, *request.down_format));
}

namespace {

ExpertsHeader read_header(Backend &backend, const Placement &placement, qk_stream stream) {
  ExpertsHeader header;
  require_usable(backend, placement, sizeof header);
  const auto job = backend.start_job(stream);
  job->await(placement.block);
  job->copy(&header, placement.block, sizeof header);
  require_own_header(backend, header);
  return header;
}

}  // namespace

Experts attach_experts(const std::shared_ptr<Backend> &backend, const ExpertsRequest &request,
                       qk_stream stream) {
  const Placement &placement = request.placement;
  require(placement.block != nullptr, "block is NULL");
  const bool is_described =
      request.settings != ExpertsSettings{} || request.up_format || request.down_format;
  const ExpertsHeader header =
      is_described ? declared_header(*backend, request) : read_header(*backend, placement, stream);
  require_usable(*backend, placement, experts_sections(*backend, header).end);
  backend->products().prepare(header.up.format.id, stream);
  backend->products().prepare(header.down.format.id, stream);
  return {backend, header, placement};
}

}  // namespace qk
