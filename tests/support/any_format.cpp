#include "tests/support/any_format.h"

#include <cmath>

#include "lib/api/handles.h"
#include "lib/core/error.h"
#include "lib/core/formats/integer.h"
#include "lib/import/ggml_types.h"
#include "tests/support/backends.h"

namespace qk::test {
namespace {

OwnedWeights pack_request(qk_context *context, const PackRequest &request) {
  const auto &backend = context->backend;
  return OwnedWeights(new qk_weights{pack_weights(backend, *backend->start_job(nullptr), request)});
}

// Those that the C interface can pack.
AnyWeights public_weights(qk_context *context, WeightsSpec spec, ScaleMode mode, Random &random) {
  spec.zeros = random.pick({Zeros::kNone, Zeros::kInteger});
  if (mode == ScaleMode::kGeneral &&
      (spec.group_size == 128 || spec.group_size == QK_PER_CHANNEL || random.one_in(2))) {
    spec.offset_type = random.pick({QK_FLOAT16, QK_BFLOAT16, QK_FLOAT32});
  }
  PlainWeights plain = random_weights(spec);
  return {pack(context, plain), plain, concat(spec)};
}

// Null half of the time. Two-level types come more often, since nothing else has such scales.
const ggml::Type *pick_ggml_type(const FormatTraits &traits, Random &random) {
  std::vector<const ggml::Type *> types;
  for (const ggml::Type &type : ggml::quantized_types()) {
    if (type.format != nullptr && std::string_view(type.format) == traits.name) {
      types.insert(types.end(), type.is_two_level() ? 3 : 1, &type);
    }
  }
  return types.empty() || random.one_in(2) ? nullptr
                                           : types[random.integer(0, std::ssize(types) - 1)];
}

// The planes of some weights, and W as their definition gives it.
class Planes {
 public:
  Planes(const WeightsSpec &spec, Random &random)
      : spec_(spec),
        group_size_(spec.group_size == QK_PER_CHANNEL ? spec.k : spec.group_size),
        random_(random) {}

  void add_floats(Plane plane, qk_dtype type, int64_t groups_an_entry, double magnitude) {
    add(plane, type, DType{type}, groups_an_entry,
        [&] { return magnitude * random_.uniform(0.5, 2) * (random_.one_in(8) ? -1 : 1); });
  }

  // Smaller for larger values, so that the product of a gate and up stays within float16.
  void add_bytes(Plane plane, double largest_value) {
    const int halvings = std::max(std::ilogb(largest_value / 4), 0);
    const DType type = random_.pick({DType::kFloat8E4M3, DType::kFloat8E8M0});
    add(plane, QK_UINT8, type, 1, [&] {
      const int64_t sign = random_.one_in(8) ? 128 : 0;
      return static_cast<double>(type == DType::kFloat8E8M0
                                     ? random_.integer(121, 127) - halvings
                                     : random_.integer(0, 60 - 8 * halvings) + sign);
    });
  }

  [[nodiscard]] int64_t groups() const { return ceil_div(spec_.k, group_size_); }

  [[nodiscard]] double weight(int64_t row, int64_t column, double value) const {
    const auto entry = [&](Plane plane, double absent) {
      const Entries &entries = planes_[plane];
      if (!entries.stored) {
        return absent;
      }
      const double stored = entries.stored.at(row, column / group_size_ / entries.groups);
      return size_of(entries.type) == 1 ? byte_value(entries.type, static_cast<int>(stored))
                                        : stored;
    };
    return entry(kRowFactors, 1) * entry(kScales, 1) * value;
  }

  Part part;
  std::string description;

 private:
  struct Entries {
    HostMatrix stored;
    DType type = DType::kNone;
    int64_t groups = 1;  // that share one
  };

  void add(Plane plane, qk_dtype stored_type, DType type, int64_t groups_an_entry,
           const std::function<double()> &next) {
    Entries &entries = planes_[plane];
    entries = {blank_matrix(stored_type, spec_.n, groups() / groups_an_entry), type,
               groups_an_entry};
    entries.stored.fill([&](int64_t, int64_t) { return next(); });
    part.tensors.add(tensor_of(name_of(plane), entries.stored, type));
    description += concat(" ", name_of(plane), "=", type, "/", groups_an_entry);
  }

  WeightsSpec spec_;
  int64_t group_size_;
  Random &random_;
  PerPlane<Entries> planes_;
};

void add_byte_planes(Planes &planes, const FormatTraits &traits, Random &random) {
  planes.add_bytes(kScales, traits.largest_value);
  if (random.one_in(2)) {
    planes.add_floats(kRowFactors, QK_FLOAT32, planes.groups(), 0.3);
  }
}

HostMatrix without_nans(const FormatTraits &traits, HostMatrix codes) {
  codes.fill([&](int64_t row, int64_t column) {
    const double code = codes.at(row, column);
    return traits.has_nans && std::fmod(code, 128) == 127 ? 0 : code;
  });
  return codes;
}

}  // namespace

// Their reference is what the CPU decodes, which the Python suite holds against the `gguf` package.
AnyWeights gguf_weights(qk_context *context, qk_ggml_type id, Random &random,
                        const AnyShape &shape) {
  const ggml::Type &type = ggml::computed_type(id);
  const int64_t n = shape.n;
  const int64_t k = round_up(shape.k, type.columns);
  const double reach = traits_of(format_named(type.format)).largest_value;
  const double scale = std::ldexp(0.2, -type.scales.low.bits - type.scales.high.bits) / reach;
  HostMatrix blocks = blank_matrix(QK_UINT8, n, type.row_bytes(k));
  blocks.fill([&](int64_t, int64_t) { return static_cast<double>(random.integer(0, 255)); });
  const auto set_floats = [&](int at, double magnitude) {
    for (int64_t i = 0; i < n * k / type.columns; ++i) {
      const double sign = type.scale_type == DType::kFloat16 && random.one_in(8) ? -1 : 1;
      float bits = 0;  // room for any type
      store_entry(&bits, type.scale_type, 0,
                  static_cast<float>(sign * magnitude * random.uniform(0.5, 2)));
      std::memcpy(&blocks.bytes[i * type.bytes + at], &bits, size_of(type.scale_type));
    }
  };
  set_floats(type.scale_at, scale);
  if (type.has_offsets()) {
    set_floats(type.offset_at, scale * reach * (type.is_two_level() ? 0.5 : -0.5));
  }
  PackRequest request;
  request.layout = QK_LAYOUT_GGUF;
  request.parts.emplace_back().tensors.add(tensor_of("weight", blocks));
  request.ggml_type = type.id;
  request.gated = shape.gated;
  const OwnedContext cpu = create_context(QK_DEVICE_CPU);
  return {pack_request(context, request),
          as_reference(dequantize(cpu.get(), pack_request(cpu.get(), request).get())),
          concat(type.name, " n=", n, " k=", k)};
}

AnyWeights random_weights(qk_context *context, FormatId format, ScaleMode mode, Random &random,
                          const AnyShape &shape) {
  const FormatTraits &traits = traits_of(format);
  WeightsSpec spec{.n = 8 * random.integer(17, 50) + random.pick({0, 0, 0, 1, 2, 5}),
                   .k = 8 * random.integer(50, is_brief() ? 90 : 180),
                   .codebook = codebook_of(format),
                   .bits = traits.bits,
                   .group_size = mode == ScaleMode::kTile ? 128 : QK_PER_CHANNEL,
                   .scale_type = random.pick({QK_FLOAT16, QK_BFLOAT16, QK_FLOAT32}),
                   .seed = random.bits(),
                   .gated = shape.gated};
  spec.n = round_up(shape.n != 0 ? shape.n : spec.n, shape.gated ? 2 : 1);
  spec.k = shape.k != 0 ? shape.k : spec.k;
  if (shape.in_blocks) {
    spec.group_size = 128;
    spec.code_type = QK_CODES_E4M3;
    spec.in_blocks = true;
    spec.magnitude = 0.02;
    const PlainWeights plain = random_weights(spec);
    return {pack(context, plain), plain, concat(spec)};
  }
  if (mode == ScaleMode::kGeneral) {
    spec.group_size = random.pick<int64_t>({16, 32, 64, 128, QK_PER_CHANNEL});
  }
  if (const ggml::Type *type = pick_ggml_type(traits, random);
      type != nullptr && mode == ScaleMode::kGeneral && shape.k % type->columns == 0) {
    return gguf_weights(context, type->id, random, {spec.n, spec.k, spec.gated});
  }
  if (spec.codebook != 0 || traits.has_zero_point) {
    return public_weights(context, spec, mode, random);
  }

  const bool in_bytes = mode == ScaleMode::kGeneral && traits.has_byte_scales && !random.one_in(5);
  if (!in_bytes && mode == ScaleMode::kGeneral) {
    spec.group_size = random.pick({16, 32, 64, traits.scale_modes.tile ? 64 : 128});
  }
  Planes planes(spec, random);
  if (in_bytes) {
    add_byte_planes(planes, traits, random);
  } else {
    planes.add_floats(kScales, spec.scale_type, 1, 0.1 / traits.largest_value);
  }
  const HostMatrix codes = without_nans(traits, random_weights(spec).codes);
  planes.part.tensors.add(tensor_of("codes", codes));

  const std::vector<double> values = values_of(format);
  HostMatrix weights = blank_matrix(QK_FLOAT32, spec.n, spec.k);
  weights.fill([&](int64_t row, int64_t column) {
    return planes.weight(row, column, values[static_cast<int>(codes.at(row, column))]);
  });
  return {pack_part(context, format, spec.group_size, planes.part, spec.gated),
          as_reference(weights),
          concat(traits.name, " n=", spec.n, " k=", spec.k, " group_size=", spec.group_size,
                 planes.description)};
}

std::vector<ScaleMode> scale_modes_of(FormatId format) {
  std::vector modes{ScaleMode::kTile, ScaleMode::kChannel, ScaleMode::kGeneral};
  std::erase_if(modes, [&](ScaleMode mode) { return !traits_of(format).scale_modes.has(mode); });
  return modes;
}

PlainWeights as_reference(const HostMatrix &values) {
  PlainWeights plain;
  plain.bits = 2;
  plain.group_size = 1;
  plain.codes = constant_matrix(QK_UINT8, values.rows, values.columns, 3);  // one step
  plain.scales = values;
  return plain;
}

std::vector<double> values_of(FormatId format) {
  HostMatrix codes = blank_matrix(QK_UINT8, 1, 1 << traits_of(format).bits);
  codes.fill([](int64_t, int64_t code) { return static_cast<double>(code); });
  codes = without_nans(traits_of(format), codes);
  const HostMatrix one = constant_matrix(QK_FLOAT32, 1, 1, 1);
  Part part;
  part.tensors.add(tensor_of("codes", codes));
  part.tensors.add(tensor_of("scales", one));
  const OwnedContext cpu = create_context(QK_DEVICE_CPU);
  const HostMatrix row =
      dequantize(cpu.get(), pack_part(cpu.get(), format, QK_PER_CHANNEL, part).get());
  std::vector<double> values(row.columns);
  for (int64_t code = 0; code < row.columns; ++code) {
    values[code] = row.at(0, code);
  }
  return values;
}

double byte_value(DType type, int byte) {
  if (type != DType::kFloat8E4M3) {
    return std::ldexp(1, byte - 127);
  }
  const int exponent = byte / 8 % 16;
  const double magnitude =
      exponent == 0 ? std::ldexp(byte % 8, -9) : std::ldexp(8 + byte % 8, exponent - 10);
  return byte < 128 ? magnitude : -magnitude;
}

Tensor tensor_of(const char *name, const HostMatrix &matrix, DType type) {
  return {name,
          const_cast<uint8_t *>(matrix.bytes.data()),
          type == DType::kNone ? DType{matrix.type} : type,
          2,
          {matrix.rows, matrix.columns},
          {matrix.stride, 1}};
}

OwnedWeights pack_part(qk_context *context, FormatId format, int64_t group_size, const Part &part,
                       bool gated) {
  PackRequest request;
  request.layout = QK_LAYOUT_PLAIN;
  request.parts = {part};
  request.group_size = group_size;
  request.format = format;
  request.gated = gated;
  return pack_request(context, request);
}

}  // namespace qk::test
