// The ways in which a product can be cut up on a device.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "kernels/gemm/gemv/launch.h"
#include "kernels/gemm/mma/launch.h"
#include "kernels/gemm/wgmma/launch.h"

namespace qk::cuda {

inline constexpr int kMaxCluster = 8;
inline constexpr int kSchedulers = 4;  // of an SM

struct DeviceLimits {
  int sm_count = 0;
  int shared_bytes = 0;  // the most that one CTA may have
  int memory_bytes_per_cycle = 0;
  // These depend on the code that was loaded, not just on the card.
  bool has_clusters = false;  // and PDL
  bool has_wgmma = false;
  // For each size of cluster, how many run at once if each CTA needs an SM to itself.
  // A cluster lies within one group of SMs, and the groups differ from card to card.
  std::array<int, kMaxCluster + 1> resident_clusters{};

  // How many CTAs with this much shared memory fit on an SM, and the reverse.
  [[nodiscard]] int ctas_fitting(int bytes) const {
    return (shared_bytes + kReservedBytes) / (bytes + kReservedBytes);
  }
  [[nodiscard]] int shared_bytes_for(int ctas) const {
    return (shared_bytes + kReservedBytes) / ctas / kGranule * kGranule - kReservedBytes;
  }

  // What a CTA asks for to keep out any beyond this many. It leaves room for the small kernels
  // that stage and finish.
  [[nodiscard]] int shared_bytes_limiting(int ctas) const {
    return shared_bytes_for(ctas) - 4 * kReservedBytes / ctas / kGranule * kGranule;
  }

  [[nodiscard]] static int resident_warps(int registers) {
    return kSchedulers * (kLaneRegisters / registers);
  }

  // Counting registers too, for a CTA that fits.
  [[nodiscard]] int resident_ctas(int bytes, int warps, int registers) const {
    return std::max(std::min(ctas_fitting(bytes), resident_warps(registers) / warps), 1);
  }

  bool operator==(const DeviceLimits &) const = default;

 private:
  static constexpr int kLaneRegisters = 512;  // of a scheduler
  static constexpr int kGranule = 128;
  static constexpr int kReservedBytes = 1024;  // by CUDA, for each CTA
};

// From clocks in any one unit. Some cards, as Jetson Thor, report none; they are given what is
// usual.
inline int memory_bytes_per_cycle(int sm_count, int clock, int memory_clock, int bus_bits) {
  constexpr int kUsualBytes = 8;  // for each SM
  const int64_t bytes =           // two transfers a clock
      clock == 0 ? 0 : int64_t{2} * memory_clock * bus_bits / 8 / clock;
  return bytes > 0 ? static_cast<int>(bytes) : kUsualBytes * sm_count;
}

using Tiling = std::variant<gemv::Tiling, mma::Tiling, wgmma::Tiling>;

// How a tiling rounds, and in what order it adds. Where these are equal, so are a row's bits.
struct Summation {
  enum class Kind { kExact, kScaled, kWgmma };

  Kind kind;
  int k_slices;  // on mma.sync, those of the whole cluster
  int cluster = 1;
  bool byte_x = false;

  auto operator<=>(const Summation &) const = default;
};

// Of wgmma. Each needs stages of its own in both rings, which must be whole tiles.
constexpr int max_k_slices(int x_rows, bool byte_x) {
  return wgmma::stage_panels(x_rows, byte_x) == 1 ? 1 : (x_rows <= 32 ? 4 : 2);
}

Summation summation_of(const Tiling &any);

inline bool has_byte_x(const Tiling &any) { return summation_of(any).byte_x; }

// Each tiling of one problem has its own name.
std::string name_of(const Tiling &any, const TileLayout &layout);

struct Needs {
  bool exact = false;   // no weight may be rounded
  int gain_size = 0;    // of a norm within the product, which only gemv can do
  bool any_m = false;   // keep those that are wasteful at this m, so that every m has the same
  bool byte_x = false;  // may be used; with any_m, it must
  bool staged = false;  // x passes through the workspace anyway
};

// Whether the device has kernels for these weights and x, with that permission.
bool takes_byte_x(const DeviceLimits &device, const WeightFormat &format, DType x_type,
                  XPrecision permitted);

// Gives both rings about as many tiles, and the weights what is left. False if too few fit.
bool size_rings(wgmma::Tiling &tiling, const TileLayout &layout, int shared_bytes);

// All that fit the device and are not plainly wasteful, for one launch of m rows. Empty only if
// there is no room for a norm.
std::vector<Tiling> candidate_tilings(const DeviceLimits &device, const WeightFormat &format,
                                      int64_t m, const Needs &needs = {});

}  // namespace qk::cuda
