// Every outside header that this folder's templates need.
//
// A pragma enables an instruction set, not a compiler flag: under a flag, a file's copies of shared
// inline functions would use it too, and the linker may pick such a copy for the whole library. So
// they are all included before the pragma.
#pragma once

#include <immintrin.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <type_traits>
#include <utility>

#include "lib/core/formats/e8p.h"
#include "lib/cpu/element.h"
#include "lib/cpu/embedding/row_window.h"
#include "lib/cpu/kernel_set.h"
