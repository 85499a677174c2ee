// Packing experts. Every check of every expert comes before the first write.

#include "lib/ops/weights/packing.h"

#include <algorithm>
#include <numeric>
#include <span>
#include <tuple>

#include "lib/core/error.h"
#include "lib/ops/experts/experts.h"
#include "lib/ops/operands.h"
#include "lib/ops/weights/description.h"
#include "lib/ops/weights/planes.h"

namespace qk {
namespace {

// Runs `step`, and says what it was about if it fails.
template <typename Step>
auto about(int64_t expert, const char *part, Step step) {
  try {
    return step();
  } catch (const Error &error) {
    fail(error.status(), "in expert ", expert, ", ", part, ": ", error.what());
  }
}

// Importers leave a layer's bias for the product, but qk_moe takes none: it would be lost.
void require_no_bias(const PackRequest &request) {
  for (const Part &part : request.parts) {
    require(part.tensors.find("bias") == nullptr,
            "there is a bias among the tensors; give it as gate_bias, up_bias or down_bias");
  }
}

// With activation order, a shard of the columns leaves each expert groups of other sizes. So
// groups that differ are all padded to one shape.
void include_columns(BlockHeader &header, const BlockHeader &next) {
  const auto columns = [](const BlockHeader &of) {
    const WeightFormat &format = of.format;
    return std::tuple(of.group_size, of.groups, format.stored_k, format.scales.span_columns,
                      format.has_column_map);
  };
  WeightFormat &format = header.format;
  if (columns(header) == columns(next) || format.k != next.format.k || format.ggml_type != 0 ||
      !format.traits().is_scalar()) {
    return;
  }
  header.group_size = 0;
  header.groups = std::max(header.groups, next.groups);
  format.stored_k = round_up(std::max(format.stored_k, next.format.stored_k), kMinSpan);
  format.scales.span_columns =
      std::gcd(format.scales.span_columns, next.format.scales.span_columns);
  format.has_column_map = true;
}

// The up matrices of some neighbouring experts, or the down ones.
class Stack {
 public:
  Stack(Backend &backend, Job &job, int first, std::span<const ExpertRequest> experts,
        PackRequest ExpertRequest::*matrix)
      : first_(first), name_(matrix == &ExpertRequest::up ? "up" : "down") {
    for (const ExpertRequest &expert : experts) {
      about(first + std::ssize(packings_), name_, [&] {
        require_no_bias(expert.*matrix);
        packings_.emplace_back(backend, job, expert.*matrix);
      });
    }
  }

  // Gives all the declared format, or else the narrowest that holds them, and returns its header.
  BlockHeader settle(const Backend &backend, const std::optional<qk_weights_format> &declared) {
    const qk_weights_format format = declared ? *declared : widest();
    const BlockHeader header = described_header(backend, format);
    for_each([&](Packing &packing, int) {
      packing.pad_to(header);
      packing.widen_to(format);
      require(packing.header() == header, "the tensors cannot take the format of the layer");
    });
    return header;
  }

  void check(const Matrix &block) {
    for_each([&](const Packing &packing, int) {
      require(!packing.reads(block), "a tensor lies in the block that it is to be packed into");
      packing.check_codes();
    });
  }

  void write(char *block, const ExpertsSections::Matrices &at) {
    for_each([&](const Packing &packing, int expert) { packing.write(block + at.at(expert)); });
  }

 private:
  template <typename Step>
  void for_each(Step step) {
    int expert = first_;
    for (Packing &packing : packings_) {
      about(expert, name_, [&] { step(packing, expert); });
      ++expert;
    }
  }

  qk_weights_format widest() {
    BlockHeader header = packings_.front().header();
    for_each([&](const Packing &packing, int) {
      const BlockHeader next = packing.header();
      include_columns(header, next);
      ScaleFormat &scales = header.format.scales;
      scales.type = common_type(scales.type, next.format.scales.type);
      scales.offset_type = common_type(scales.offset_type, next.format.scales.offset_type);
      scales.has_zeros |= next.format.scales.has_zeros;
      scales.has_row_factors |= next.format.scales.has_row_factors;
      header.format.has_wide_scales |= next.format.has_wide_scales;
      header.format.has_block_scales &= next.format.has_block_scales;
    });
    return describe_format(header);
  }

  int first_;
  const char *name_;
  std::vector<Packing> packings_;
};

// Some neighbouring experts, from their requests to their places in a block.
class Filling {
 public:
  // The job and the requests must outlive this.
  Filling(Backend &backend, Job &job, int first, std::span<const ExpertRequest> experts)
      : backend_(backend),
        job_(job),
        first_(first),
        experts_(experts),
        up_(backend, job, first, experts, &ExpertRequest::up),
        down_(backend, job, first, experts, &ExpertRequest::down) {}

  ExpertsHeader settle(ExpertsSettings settings, const std::optional<qk_weights_format> &up_format,
                       const std::optional<qk_weights_format> &down_format) {
    if (std::ranges::any_of(experts_, &ExpertRequest::has_bias)) {
      settings.flags |= QK_EXPERTS_BIASES;
    }
    const BlockHeader up = up_.settle(backend_, up_format);
    return make_experts_header(settings, up, down_.settle(backend_, down_format));
  }

  // The block's data is null if it is yet to be allocated.
  void check(const ExpertsHeader &header, const Matrix &block) {
    up_.check(block);
    down_.check(block);
    for (int i = 0; header.settings.has_biases() && i < std::ssize(experts_); ++i) {
      about(first_ + i, "biases", [&] { read_biases(experts_[i], header); });
    }
  }

  void write(const Experts &experts) {
    up_.write(experts.block(), experts.sections().up);
    down_.write(experts.block(), experts.sections().down);
    write_biases(up_biases_, experts.packed().up.biases);
    write_biases(down_biases_, experts.packed().down.biases);
  }

 private:
  void read_biases(const ExpertRequest &expert, const ExpertsHeader &header) {
    const WeightFormat &down = header.down.format;
    if (header.up.format.is_gated) {
      append(up_biases_, expert.gate_bias, down.k, "[I]");
    } else {
      require(!expert.gate_bias, "there is a gate_bias, but up is not gated");
    }
    append(up_biases_, expert.up_bias, down.k, "[I]");
    append(down_biases_, expert.down_bias, down.n, "[H]");
  }

  void append(std::vector<float> &biases, const std::optional<Tensor> &tensor, int64_t length,
              const char *meaning) {
    if (!tensor) {
      biases.resize(biases.size() + length);
      return;
    }
    tensor->require_type(kFloatTypes);
    Matrix row = tensor->row_vector(length, meaning);
    job_.await(row.data);
    row.data = const_cast<void *>(job_.on_host(row.data, row.extent_bytes()));
    for (int64_t i = 0; i < length; ++i) {
      biases.push_back(row.load(0, i));
    }
  }

  void write_biases(const std::vector<float> &biases, const Matrix &all) {
    if (!biases.empty()) {
      job_.copy(all.slice(first_, 1).data, biases.data(), std::ssize(biases) * int{sizeof(float)});
    }
  }

  const Backend &backend_;
  Job &job_;
  int first_;
  std::span<const ExpertRequest> experts_;
  Stack up_;
  Stack down_;
  std::vector<float> up_biases_;
  std::vector<float> down_biases_;
};

// As Claim::WillHold. Each matrix may have handles of its own, from qk_get_expert_weights.
bool holds(const Experts &experts, int64_t offset, const BlockHeader &claimed) {
  const ExpertsHeader &header = experts.header();
  const auto is_among = [&](const ExpertsSections::Matrices &at) {
    return offset >= at.first && offset < at.at(header.settings.count) &&
           (offset - at.first) % at.stride == 0;
  };
  return (offset == 0 && claimed == header.identity()) ||
         (is_among(experts.sections().up) && claimed == header.up) ||
         (is_among(experts.sections().down) && claimed == header.down);
}

ExpertsHeader settle(const Backend &backend, Filling &filling, const ExpertsRequest &request) {
  return request.experts.empty()
             ? declared_header(backend, request)
             : filling.settle(request.settings, request.up_format, request.down_format);
}

}  // namespace

ExpertsHeader plan_experts(Backend &backend, Job &job, const ExpertsRequest &request) {
  Filling filling(backend, job, 0, request.experts);
  return settle(backend, filling, request);
}

Experts pack_experts(const std::shared_ptr<Backend> &backend, Job &job,
                     const ExpertsRequest &request) {
  Filling filling(*backend, job, 0, request.experts);
  const ExpertsHeader header = settle(*backend, filling, request);
  const int64_t bytes = experts_sections(*backend, header).end;
  const Placement &placement = request.placement;
  const bool is_callers = placement.block != nullptr;
  if (is_callers) {
    require_usable(*backend, placement, bytes);
  }
  backend->products().prepare(header.up.format.id, job.stream());
  backend->products().prepare(header.down.format.id, job.stream());
  filling.check(header, byte_range(placement.block, bytes));

  Experts experts(backend, header, placement, is_callers ? nullptr : job.allocate_block(bytes));
  if (request.experts.empty()) {
    experts.note_empty();
  }
  if (is_callers) {
    job.await(experts.block());
    Claim::before_packing(experts.block(), bytes, [&](int64_t offset, const BlockHeader &claimed) {
      return holds(experts, offset, claimed);
    });
  }
  job.copy(experts.block(), &header, sizeof header);
  filling.write(experts);
  return experts;
}

void pack_expert(Experts &experts, Job &job, int index, const ExpertRequest &request) {
  experts.require_place(index);
  const ExpertsHeader &header = experts.header();
  require(header.settings.has_biases() || !request.has_bias(),
          "expert has a bias, but the block has no room for one; declare QK_EXPERTS_BIASES");
  Filling filling(experts.backend(), job, index, {&request, 1});
  filling.settle(header.settings, describe_format(header.up), describe_format(header.down));
  filling.check(header, byte_range(experts.block(), experts.sections().end));
  job.await(experts.block());
  filling.write(experts);
  experts.note_packed(index);
}

}  // namespace qk
