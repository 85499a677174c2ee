#include "lib/import/ggml_types.h"

#include <algorithm>
#include <array>

#include "lib/core/error.h"

namespace qk::ggml {
namespace {

// From byte kAt on, the lowest fields of kRun bytes come first, then their next ones. Then the same
// follows for the next kRun bytes.
template <int kAt, int kBits, int kRun>
constexpr Field kSpread{kBits, [](int i) {
                          constexpr int kPerByte = 8 / kBits;
                          return 8 * (kAt + i / (kRun * kPerByte) * kRun + i % kRun) +
                                 i / kRun % kPerByte * kBits;
                        }};

// In twelve bytes from byte 4, with kSecond = 0 for the scales and 1 for the offsets. The first
// four have a byte each. The others have a nibble of the last four bytes, and the top of those
// first ones.
template <int kSecond>
constexpr Numbers kSixBits{
    {4, [](int i) { return i < 4 ? 8 * (4 + 4 * kSecond + i) : 8 * (8 + i) + 4 * kSecond; }},
    {2, [](int i) { return 8 * (4 + 4 * kSecond + i % 4) + (i < 4 ? 4 : 6); }}};

// clang-format off
constexpr std::array kTypes = {
    Type{QK_GGML_Q4_0, "Q4_0", 32, 18, "int4", {kSpread<2, 4, 16>}},
    Type{QK_GGML_Q4_1, "Q4_1", 32, 20, "int4", {kSpread<4, 4, 16>}, 0, 2},
    Type{QK_GGML_Q5_0, "Q5_0", 32, 22, "int5", {kSpread<6, 4, 16>, kSpread<2, 1, 1>}},
    Type{QK_GGML_Q5_1, "Q5_1", 32, 24, "int5", {kSpread<8, 4, 16>, kSpread<4, 1, 1>}, 0, 2},
    Type{QK_GGML_Q8_0, "Q8_0", 32, 34, "int8", {.low = kSpread<2, 8, 1>, .flipped_bits = 128}},
    Type{QK_GGML_Q2_K, "Q2_K", 256, 84, "int2", {kSpread<16, 2, 32>}, 80, 82,
         {{4, [](int i) { return 8 * i; }}}, {{4, [](int i) { return 8 * i + 4; }}}},
    Type{QK_GGML_Q3_K, "Q3_K", 256, 110, "int3", {kSpread<32, 2, 32>, kSpread<0, 1, 32>}, 108, 0,
         {.low = kSpread<96, 4, 8>, .high = kSpread<104, 2, 4>, .bias = 32}},
    Type{QK_GGML_Q4_K, "Q4_K", 256, 144, "int4", {kSpread<16, 4, 32>}, 0, 2,
         kSixBits<0>, kSixBits<1>},
    Type{QK_GGML_Q5_K, "Q5_K", 256, 176, "int5", {kSpread<48, 4, 32>, kSpread<16, 1, 32>}, 0, 2,
         kSixBits<0>, kSixBits<1>},
    Type{QK_GGML_Q6_K, "Q6_K", 256, 210, "int6", {kSpread<0, 4, 64>, kSpread<128, 2, 32>}, 208, 0,
         {.low = kSpread<192, 8, 1>, .flipped_bits = 128, .bias = 128}},
    Type{QK_GGML_IQ4_NL, "IQ4_NL", 32, 18, "iq4", {kSpread<2, 4, 16>}},
    Type{QK_GGML_IQ4_XS, "IQ4_XS", 256, 136, "iq4", {kSpread<8, 4, 16>}, 0, 0,
         {.low = kSpread<4, 4, 1>, .high = kSpread<2, 2, 1>, .bias = 32}},
    Type{QK_GGML_MXFP4, "MXFP4", 32, 17, "e2m1", {kSpread<1, 4, 16>}, 0, 0, {}, {},
         DType::kFloat8E8M0},

    Type{9, "Q8_1", 32, 36},      Type{15, "Q8_K", 256, 292},   Type{16, "IQ2_XXS", 256, 66},
    Type{17, "IQ2_XS", 256, 74},  Type{18, "IQ3_XXS", 256, 98}, Type{19, "IQ1_S", 256, 50},
    Type{21, "IQ3_S", 256, 110},  Type{22, "IQ2_S", 256, 82},   Type{29, "IQ1_M", 256, 56},
    Type{34, "TQ1_0", 256, 54},   Type{35, "TQ2_0", 256, 66},   Type{40, "NVFP4", 64, 36},
    Type{41, "Q1_0", 128, 18},
};
// clang-format on

}  // namespace

ScaleFormat Type::scale_format() const {
  const DType type = is_two_level() ? DType::kInt8 : scale_type;
  return {.span_columns =
              is_two_level() ? traits_of(format_named(format)).two_level.span_columns : columns,
          .type = type,
          .offset_type = has_offsets() ? type : DType::kNone,
          .has_super_scales = is_two_level(),
          .is_unsigned = has_offsets()};
}

const Type *find_type(qk_ggml_type id) {
  const auto *found = std::ranges::find(kTypes, id, &Type::id);
  return found == kTypes.end() ? nullptr : found;
}

const Type &computed_type(qk_ggml_type id) {
  const Type *type = find_type(id);
  require(type != nullptr, "ggml_type is ", id, ", but must be a QK_GGML_* value");
  if (type->format == nullptr) {
    fail(QK_UNSUPPORTED, "ggml_type is ", type->name, ", which qkernels does not compute");
  }
  return *type;
}

std::span<const Type> quantized_types() { return kTypes; }

}  // namespace qk::ggml
