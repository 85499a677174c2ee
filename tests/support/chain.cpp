#include "tests/support/chain.h"

#include <ostream>

#include "tests/support/random.h"

namespace qk::test {
namespace {

constexpr int kPeriod = 12;

// Of the one weight in a row, which lies on the antidiagonal.
double sign_of(int64_t row, int64_t size) { return row < size / 2 ? 1 : -1; }

}  // namespace

std::ostream &operator<<(std::ostream &out, const ChainSpec &spec) {
  return out << "chain: size=" << spec.size << " m=" << spec.m << " steps=" << spec.steps
             << " bits=" << spec.bits << " irregular_groups=" << spec.irregular_groups
             << " shift=" << spec.shift << " own_workspace=" << spec.own_workspace;
}

std::vector<ChainSpec> varied_chains(int64_t size, int steps) {
  return {{.size = size, .m = 1, .steps = steps},
          {.size = size, .m = 16, .steps = steps, .bits = 8},
          {.size = size, .m = 40, .steps = steps},
          {.size = size, .m = 3, .steps = steps, .shift = 1},
          {.size = size, .m = 8, .steps = steps, .irregular_groups = true, .own_workspace = true},
          {.size = size, .m = 40, .steps = steps, .shift = 1, .own_workspace = true}};
}

Chain::Chain(qk_context *context, const ChainSpec &spec) : spec_(spec) {
  const int64_t size = spec.size;
  PlainWeights plain =
      random_weights({.n = size,
                      .k = size,
                      .bits = spec.bits,
                      .g_idx = spec.irregular_groups ? GroupIndex::kUnequal : GroupIndex::kNone});
  const int zero = 1 << (spec.bits - 1);
  plain.scales.fill([](int64_t, int64_t) { return 1; });
  plain.codes.bytes.assign(plain.codes.bytes.size(), static_cast<uint8_t>(zero));
  for (int64_t row = 0; row < size; ++row) {
    plain.codes.set(row, size - 1 - row, zero + sign_of(row, size));
  }
  weights_ = pack(context, plain);

  Random random(1);
  for (DeviceMatrix &values : values_) {
    HostMatrix start = blank_matrix(QK_FLOAT16, spec.m, size);
    start.fill([&](int64_t, int64_t) { return static_cast<double>(random.integer(-50, 50)); });
    values = {context, start, spec.shift};
  }
  if (spec.own_workspace) {
    workspace_ = {context, sizes_for(context, format_of(weights_.get()), spec.m).workspace_size};
  }
}

void Chain::enqueue(qk_stream stream) const {
  auto args = sized<qk_gemm_args>();
  args.x_type = QK_FLOAT16;
  args.m = spec_.m;
  args.workspace = workspace_.data();
  args.workspace_size = workspace_.size();
  for (int step = 0; step < spec_.steps; ++step) {
    args.x = values_[step % 2].data();
    args.addend = args.y = values_[1 - step % 2].data();
    ok(qk_gemm(weights_.get(), &args, stream));
  }
}

bool Chain::is_right(int times) const {
  std::array expected{values_[0].initial(), values_[1].initial()};
  const int steps = spec_.steps % kPeriod;
  for (int done = 0; done < times * steps; ++done) {
    const HostMatrix &x = expected[done % steps % 2];
    HostMatrix &y = expected[1 - done % steps % 2];
    y.fill([&](int64_t i, int64_t j) {
      return y.at(i, j) + sign_of(j, spec_.size) * x.at(i, spec_.size - 1 - j);
    });
  }
  workspace_.check_guards();
  return values_[0].download() == expected[0] && values_[1].download() == expected[1];
}

}  // namespace qk::test
