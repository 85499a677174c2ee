// Generates from a quantized Llama, Mistral or Qwen2 folder or GGUF file, on the GPU or the CPU,
// with no Python.
//
//   folder.h   opens the checkpoint            llama.h     the layers, and a step through them
//   config.h   reads its hyperparameters       kernels.h   attention, and what is not fused
//   linear.h   packs layers, and multiplies    device.h    memory, loops and a CUDA graph
//
// It takes one token a step, also of the prompt, computes in float32, and picks the likeliest
// token.

#include <charconv>
#include <cstdlib>
#include <fstream>
#include <iostream>

#include "llama.h"

namespace {

constexpr const char *kUsage =
    "usage: engine [--device cpu|cuda] [--tokens N] [--logits FILE] MODEL ID...\n"
    "Prints the ids of up to N tokens (32) that follow those given. FILE gets the logits of every\n"
    "step, as rows of float32.";

struct Options {
  qk_device_type device = QK_DEVICE_AUTO;
  int32_t new_tokens = 32;
  std::string logits_path, folder;
  std::vector<int32_t> tokens;
};

int32_t parse_count(const std::string &text) {
  int32_t count = -1;
  const char *last = text.data() + text.size();
  require(std::from_chars(text.data(), last, count).ptr == last && count >= 0,
          "'" + text + "' is not a whole number\n" + kUsage);
  return count;
}

Options parse(const std::vector<std::string> &words) {
  Options options;
  size_t i = 0;
  for (; i + 1 < words.size() && words[i].starts_with("--"); i += 2) {
    const std::string &value = words[i + 1];
    if (words[i] == "--tokens") {
      options.new_tokens = parse_count(value);
    } else if (words[i] == "--logits") {
      options.logits_path = value;
    } else {
      require(words[i] == "--device" && (value == "cpu" || value == "cuda"), kUsage);
      options.device = value == "cpu" ? QK_DEVICE_CPU : QK_DEVICE_CUDA;
    }
  }
  require(i + 1 < words.size(), kUsage);
  options.folder = words[i];
  while (++i < words.size()) {
    options.tokens.push_back(parse_count(words[i]));
  }
  return options;
}

void generate(Options options) {
  std::vector<int32_t> &tokens = options.tokens;
  const int64_t prompt = std::ssize(tokens);
  const int64_t positions = prompt + std::max(options.new_tokens - 1, 0);

  const Device device(options.device);
  Folder folder(options.folder);
  const Config config(folder, positions);
  const Llama model(device, folder, config, positions);
  std::cerr << "engine: " << config.depth << " layers on " << device.name() << '\n';

  std::ofstream logits_file;
  if (!options.logits_path.empty()) {
    logits_file.open(options.logits_path, std::ios::binary);
  }
  for (int32_t position = 0; position < positions; ++position) {
    const std::vector<float> logits = model.step({tokens[position], position});
    require(std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); }),
            "the logits are not finite");
    if (!options.logits_path.empty()) {
      logits_file.write(reinterpret_cast<const char *>(logits.data()), std::ssize(logits) * 4);
      require(logits_file.flush().good(), "cannot write " + options.logits_path);
    }
    if (position + 1 >= prompt && options.new_tokens > 0) {
      tokens.push_back(static_cast<int32_t>(std::ranges::max_element(logits) - logits.begin()));
      std::cout << (position + 1 > prompt ? " " : "") << tokens.back() << std::flush;
      if (config.end_tokens.contains(tokens.back())) {
        break;
      }
    }
  }
  std::cout << '\n';
}

}  // namespace

int main(int argc, char **argv) try {
  generate(parse({argv + 1, argv + argc}));
  return EXIT_SUCCESS;
} catch (const std::exception &error) {
  std::cerr << "engine: " << error.what() << '\n';
  return EXIT_FAILURE;
}
