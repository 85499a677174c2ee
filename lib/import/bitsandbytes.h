// What bitsandbytes says of a layer, in a tensor of JSON.
#pragma once

#include <cstdint>
#include <string_view>

namespace qk {

struct QuantState {
  static constexpr std::string_view kNf4Name = "weight.quant_state.bitsandbytes__nf4";
  static constexpr std::string_view kFp4Name = "weight.quant_state.bitsandbytes__fp4";
  static constexpr int64_t kMaxBytes = 4096;

  int64_t n = 0;
  int64_t k = 0;
  int64_t block_size = 0;
  int64_t nested_block_size = 0;  // 0 unless the scales are quantized too
  float nested_offset = 0;

  // `name` is the tensor's.
  QuantState(std::string_view json, std::string_view name);
};

}  // namespace qk
