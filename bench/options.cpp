#include "bench/options.h"

#include <charconv>
#include <iostream>
#include <map>
#include <sstream>
#include <stdexcept>

namespace qk::bench {
namespace {

constexpr const char *kUsage = R"(Writes CSV to standard output. Options:
  --shapes NxK,...   default: the seven linear layers of Llama 3 8B and 70B
  --layers ExTxHxI,... of experts: their number, top k, hidden size and width; or by name, out of
                     the default: qwen3_30b,mixtral,deepseek_tp8,gptoss_20b
  --sweep            for experts, also time the tilings that the planner did not choose
  --m M,...          rows of x, or tokens; default: 1,8,16
  --bits B,...       default: 4,8
  --format NAME      fp8, fp8_block, mxfp4, nvfp4 or nf4, in place of --bits
  --ggml TYPE,...    types of GGUF, such as Q4_K, likewise
  --group G          -1 is per channel; default: 128, or per channel at 8 bits
  --bfloat16         in place of float16, for x and the scales
  --float32          likewise
  --x-precision P    permit rounding x to fp8 or int8
  --zeros            with integer zero points
  --offsets          with offsets
  --activation-order with the columns of the groups shuffled
  --codebook         the bare E8P matrix of each width, in place of integers
  --transposed       y = x * W
  --addend           y = x * W^T + addend
  --norm             with an RMS norm before the product
  --gated            N rows of gate and up, joined by SiLU
  --invariant        in a batch-invariant context
  --chain            each product straight after the last; default: after a kernel that writes x
  --dequantize       also time qk_dequantize, beside a copy that moves as many bytes
  --own-workspace    pass one, in place of the context's pool
  --no-dependent-launch
  --cublas-min-m M   the context option
  --no-wgmma         as on a card without it
  --no-baselines     leave out the read-only kernel and cuBLAS
  --milliseconds T   to spend on each figure; default: 30
)";

int64_t parse_integer(const std::string &text, int64_t least) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size() || value < least) {
    throw std::invalid_argument("'" + text + "' is not an integer of at least " +
                                std::to_string(least));
  }
  return value;
}

int64_t parse_count(const std::string &text) { return parse_integer(text, 1); }

Shape parse_shape(const std::string &text) {
  const size_t cross = text.find_first_of("xX");
  if (cross == std::string::npos) {
    throw std::invalid_argument("'" + text + "' is not a shape such as 4096x14336");
  }
  return {parse_count(text.substr(0, cross)), parse_count(text.substr(cross + 1))};
}

template <typename Item>
std::vector<Item> parse_list(const std::string &text, Item (*parse)(const std::string &),
                             char separator = ',') {
  std::vector<Item> items;
  std::istringstream pieces(text + separator);
  for (std::string piece; std::getline(pieces, piece, separator);) {
    items.push_back(parse(piece));
  }
  return items;
}

Layer parse_layer(const std::string &text) {
  for (const Layer &layer : Options().layers) {
    if (layer.name == text) {
      return layer;
    }
  }
  const std::vector<int64_t> sizes = parse_list(text, parse_count, 'x');
  if (sizes.size() != 4 || sizes[1] > sizes[0]) {
    throw std::invalid_argument("'" + text + "' is not a layer such as 128x8x2048x768");
  }
  return {text, sizes[0], sizes[1], sizes[2], sizes[3]};
}

qk_x_precision parse_precision(const std::string &text) {
  if (text != "fp8" && text != "int8") {
    throw std::invalid_argument("'" + text + "' is not fp8 or int8");
  }
  return text == "fp8" ? QK_X_PRECISION_FP8 : QK_X_PRECISION_INT8;
}

CodeFormat parse_format(const std::string &text) {
  for (const CodeFormat &format :
       {CodeFormat{"fp8", QK_CODES_E4M3, 8, QK_PER_CHANNEL, QK_FLOAT32, 448},
        CodeFormat{"fp8_block", QK_CODES_E4M3, 8, 128, QK_FLOAT32, 448, 128},
        CodeFormat{"mxfp4", QK_CODES_E2M1, 4, 32, QK_FLOAT8_E8M0, 6},
        CodeFormat{"nvfp4", QK_CODES_E2M1, 4, 16, QK_FLOAT8_E4M3, 6},
        CodeFormat{"nf4", QK_CODES_NF4, 4, 64, QK_FLOAT32, 1}}) {
    if (format.name == text) {
      return format;
    }
  }
  throw std::invalid_argument("'" + text + "' is not a format");
}

Options parse_options(const std::vector<std::string> &words) {
  Options options;
  const std::map<std::string, bool *> switches = {
      {"--zeros", &options.zeros},
      {"--offsets", &options.offsets},
      {"--activation-order", &options.activation_order},
      {"--codebook", &options.codebook},
      {"--transposed", &options.transposed},
      {"--addend", &options.addend},
      {"--sweep", &options.sweep},
      {"--norm", &options.norm},
      {"--gated", &options.gated},
      {"--invariant", &options.invariant},
      {"--chain", &options.chain},
      {"--dequantize", &options.dequantize},
      {"--own-workspace", &options.own_workspace},
      {"--no-dependent-launch", &options.dependent_launch},
      {"--no-wgmma", &options.wgmma},
      {"--no-baselines", &options.baselines}};
  for (auto word = words.begin(); word != words.end(); ++word) {
    const std::string &flag = *word;
    const auto value = [&] {
      if (++word == words.end()) {
        throw std::invalid_argument(flag + " needs a value");
      }
      return *word;
    };
    if (flag == "--shapes") {
      options.shapes = parse_list(value(), parse_shape);
    } else if (flag == "--layers") {
      options.layers = parse_list(value(), parse_layer);
    } else if (flag == "--m") {
      options.batches = parse_list(value(), parse_count);
    } else if (flag == "--bits") {
      options.widths = parse_list(value(), parse_count);
    } else if (flag == "--format") {
      options.format = parse_format(value());
      options.widths = {options.format.bits};
    } else if (flag == "--ggml") {
      options.ggml_types = parse_list(value(), +[](const std::string &name) { return name; });
      options.widths.clear();
    } else if (flag == "--group") {
      options.group_size = parse_integer(value(), QK_PER_CHANNEL);
    } else if (flag == "--x-precision") {
      options.x_precision = parse_precision(value());
    } else if (flag == "--bfloat16") {
      options.type = QK_BFLOAT16;
    } else if (flag == "--float32") {
      options.type = QK_FLOAT32;
    } else if (const auto found = switches.find(flag); found != switches.end()) {
      *found->second = !flag.starts_with("--no-");
    } else if (flag == "--cublas-min-m") {
      options.cublas_min_m = parse_count(value());
    } else if (flag == "--milliseconds") {
      options.milliseconds = static_cast<double>(parse_count(value()));
    } else {
      throw std::invalid_argument("unknown option " + flag);
    }
  }
  return options;
}

}  // namespace

std::string variant_name(const Options &options, const std::string &weights) {
  const std::pair<bool, const char *> features[] = {
      {options.codebook, "_e8p"},
      {options.type == QK_BFLOAT16, "_bf16"},
      {options.type == QK_FLOAT32, "_f32"},
      {options.zeros, "_zeros"},
      {options.offsets, "_offsets"},
      {options.activation_order, "_ordered"},
      {options.transposed, "_transposed"},
      {options.addend, "_addend"},
      {options.norm, "_norm"},
      {options.gated, "_gated"},
      {options.invariant, "_invariant"},
      {options.own_workspace, "_workspace"},
      {!options.dependent_launch, "_serial"},
      {options.cublas_min_m > 0, "_cublas"},
      {!options.wgmma, "_mma"},
      {options.chain, "_chain"},
      {options.x_precision == QK_X_PRECISION_FP8, "_xfp8"},
      {options.x_precision == QK_X_PRECISION_INT8, "_xint8"}};
  std::string name = "qkernels_" + weights +
                     (options.group_size ? "_g" + std::to_string(*options.group_size) : "");
  for (const auto &[present, suffix] : features) {
    name += present ? suffix : "";
  }
  return name;
}

int run_program(int argc, char **argv, const std::function<void(const Options &)> &body) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words == std::vector<std::string>{"--help"}) {
    std::cout << kUsage;
    return 0;
  }
  try {
    body(parse_options(words));
    return 0;
  } catch (const std::invalid_argument &error) {
    std::cerr << argv[0] << ": " << error.what() << "\n\n" << kUsage;
    return 2;
  } catch (const std::exception &error) {
    std::cerr << argv[0] << ": " << error.what() << "\n";
    return 1;
  }
}

}  // namespace qk::bench
