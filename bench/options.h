// The command line that the benchmark and the sweep share.
#pragma once

#include <qkernels.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace qk::bench {

struct Shape {
  int64_t n;
  int64_t k;
};

// Of gated experts.
struct Layer {
  std::string name;
  int64_t experts;
  int64_t top_k;
  int64_t hidden;
  int64_t width;
  bool is_gpt_oss = false;  // its activation, and groups of 64
};

// What --format chooses. With no name, integers.
struct CodeFormat {
  std::string name;
  qk_code_type code_type = QK_CODES_INTEGER;
  int bits = 0;
  int64_t group_size = 0;
  qk_dtype scale_type = 0;
  float largest_value = 0;
  int64_t group_rows = 1;  // that share their scales
};

struct Options {
  // The linear layers of Llama 3 8B and 70B.
  std::vector<Shape> shapes = {{4096, 4096}, {6144, 4096},  {28672, 4096}, {4096, 14336},
                               {8192, 8192}, {57344, 8192}, {8192, 28672}};
  std::vector<Layer> layers = {{"qwen3_30b", 128, 8, 2048, 768},
                               {"mixtral", 8, 2, 4096, 14336},
                               {"deepseek_tp8", 256, 8, 7168, 256},
                               {"gptoss_20b", 32, 4, 2880, 2880, true}};
  bool sweep = false;
  std::vector<int64_t> batches = {1, 8, 16};
  std::vector<int64_t> widths = {4, 8};
  std::vector<std::string> ggml_types;  // in place of the widths
  std::optional<int64_t> group_size;
  CodeFormat format;
  qk_dtype type = QK_FLOAT16;
  qk_x_precision x_precision = 0;
  bool zeros = false;
  bool offsets = false;
  bool activation_order = false;
  bool codebook = false;
  bool transposed = false;
  bool addend = false;
  bool norm = false;
  bool gated = false;
  bool invariant = false;
  bool chain = false;
  bool dequantize = false;
  bool own_workspace = false;
  bool dependent_launch = true;
  int64_t cublas_min_m = 0;
  bool wgmma = true;
  bool baselines = true;
  double milliseconds = 30;

  [[nodiscard]] int64_t group_size_for(int bits) const {
    return group_size.value_or(format.bits != 0 ? format.group_size
                                                : (bits == 8 ? QK_PER_CHANNEL : 128));
  }
  [[nodiscard]] qk_dtype scale_type() const { return format.bits != 0 ? format.scale_type : type; }
  [[nodiscard]] std::string weights_name(int64_t bits) const {
    return format.bits != 0 ? format.name : 'w' + std::to_string(bits);
  }
};

// What the results call a kernel, such as qkernels_w4_bf16.
std::string variant_name(const Options &options, const std::string &weights);

// Parses the arguments and runs `body`. Prints the usage, or a failure. Returns the exit status.
int run_program(int argc, char **argv, const std::function<void(const Options &)> &body);

}  // namespace qk::bench
