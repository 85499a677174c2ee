# Every format: its type, the file of its traits, and that of its GPU decoder. Dispatch, the build and
# the tests all follow from this list.
qk_format(Int4 lib/core/formats/integer.h kernels/formats/integer.cuh)
qk_format(Int2 lib/core/formats/integer.h kernels/formats/integer.cuh)
qk_format(Int3 lib/core/formats/integer.h kernels/formats/integer.cuh)
qk_format(Int5 lib/core/formats/integer.h kernels/formats/integer.cuh)
qk_format(Int6 lib/core/formats/integer.h kernels/formats/integer.cuh)
qk_format(Int8 lib/core/formats/integer.h kernels/formats/integer.cuh)
qk_format(E8P lib/core/formats/e8p.h kernels/formats/e8p.cuh)
qk_format(E8PResidual3 lib/core/formats/e8p.h kernels/formats/e8p.cuh)
qk_format(E8PResidual4 lib/core/formats/e8p.h kernels/formats/e8p.cuh)
