// What importers share in finding codes.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "lib/import/importer.h"

namespace qk {

inline constexpr int kStreamWordBits = 32;

// {function(0), ..., function(count - 1)}
template <typename Function>
auto tabulate(int64_t count, Function function) {
  std::vector<decltype(function(count))> values(count);
  for (int64_t i = 0; i < count; ++i) {
    values[i] = function(i);
  }
  return values;
}

// For layouts of one format. Refuses a request for another width.
FormatId fixed_format(const ImportRequest &request, FormatId format);

// Sets n and k, and refuses a size above the limit that comes from the tensor `name`.
void set_shape(ImportedMatrix &matrix, int64_t n, int64_t k, std::string_view name);

// Each of these sets the codes of a matrix whose format, n and k are set.

// One code a byte, from uint8 [n, k].
void locate_byte_codes(ImportedMatrix &matrix, const Matrix &bytes);

// From int32 [n, words]. Each row is one stream of bits, lowest first, cut into codes.
void locate_stream_codes(ImportedMatrix &matrix, const Matrix &words);

// The codes of the GPTQ family: "qweight", int32 [k * bits / 32, n], has a stream down each column.
ImportedMatrix import_qweight_columns(const ImportRequest &request);

// Fills `fields`, uint8 [count, streams], from int32 [streams, words] in host memory.
void read_streams(const Matrix &words, int bits, const Matrix &fields);

}  // namespace qk
