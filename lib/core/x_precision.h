#pragma once

namespace qk {

// What x may be rounded to: a permission, which a backend may ignore. The values of qk_x_precision.
enum class XPrecision { kExact = 0, kFp8 = 1, kInt8 = 2 };

}  // namespace qk
