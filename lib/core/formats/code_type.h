// The scalar formats under their outside names.
#pragma once

#include <qkernels.h>

#include "lib/core/formats/format.h"

namespace qk {

// Refuses an unknown type, and `bits` that do not suit it. Only integers need those.
FormatId scalar_format(qk_code_type type, int bits);

// 0 for integers and codebooks.
qk_code_type code_type_of(FormatId id);

}  // namespace qk
