// The entry point for the Hadamard transform.

#include "lib/ops/hadamard.h"

#include "lib/api/boundary.h"
#include "lib/api/handles.h"

qk_status qk_hadamard(qk_context *context, const qk_hadamard_args *args, qk_stream stream) {
  return qk::api::guarded(__func__, [&] {
    qk::Backend &backend = *qk::api::checked(context, "context").backend;
    qk::hadamard_transform(backend, qk::api::read_struct(args, "args"), stream);
  });
}
