// Entry points for contexts, memory and streams.

#include "lib/ops/context.h"

#include "lib/api/boundary.h"
#include "lib/api/handles.h"
#include "lib/ops/operands.h"

using qk::require;
using qk::api::checked;
using qk::api::guarded;
using qk::api::non_null;
using qk::api::require_size;

namespace {

qk::Backend &backend_of(const qk_context *context) { return *checked(context, "context").backend; }

}  // namespace

int32_t qk_version(void) {
  return 10000 * QK_VERSION_MAJOR + 100 * QK_VERSION_MINOR + QK_VERSION_PATCH;
}

qk_status qk_create(const qk_context_options *options, qk_context **context) {
  return guarded(__func__, [&] {
    qk_context *&result = non_null(context, "context");
    const auto ours =
        options == nullptr ? qk_context_options{} : qk::api::read_struct(options, "options");
    result = new qk_context{qk::open_device(ours)};
  });
}

qk_status qk_destroy(qk_context *context) {
  return guarded(__func__, [&] { qk::api::destroy(context, "context"); });
}

qk_status qk_get_context_info(const qk_context *context, qk_context_info *info) {
  return guarded(__func__, [&] {
    const qk::DeviceDescription &device = backend_of(context).device();
    qk::api::write_struct({0, device.type, device.index, device.processors, device.name.c_str()},
                          info, "info");
  });
}

qk_status qk_allocate(qk_context *context, int64_t size, void **memory) {
  return guarded(__func__, [&] {
    qk::Backend &backend = backend_of(context);
    void *&result = non_null(memory, "memory");
    require_size(size, "size");
    result = size == 0 ? nullptr : backend.allocate(size);
  });
}

qk_status qk_free(qk_context *context, void *memory) {
  return guarded(__func__, [&] {
    qk::Backend &backend = backend_of(context);
    if (memory != nullptr) {
      backend.release(memory);
    }
  });
}

qk_status qk_copy(qk_context *context, void *destination, const void *source, int64_t size,
                  qk_stream stream) {
  return guarded(__func__, [&] {
    qk::Backend &backend = backend_of(context);
    require_size(size, "size");
    if (size > 0) {
      require(destination != nullptr, "destination is NULL");
      require(source != nullptr, "source is NULL");
      require(!qk::extents_meet(qk::byte_range(destination, size), qk::byte_range(source, size)),
              "destination overlaps source");
      backend.copy(destination, source, size, stream);
    }
  });
}

qk_status qk_create_stream(qk_context *context, qk_stream *stream) {
  return guarded(__func__, [&] {
    qk_stream &result = non_null(stream, "stream");
    result = backend_of(context).create_stream();
  });
}

qk_status qk_destroy_stream(qk_context *context, qk_stream stream) {
  return guarded(__func__, [&] {
    qk::Backend &backend = backend_of(context);
    if (stream != nullptr) {
      backend.destroy_stream(stream);
    }
  });
}

qk_status qk_synchronize(qk_context *context, qk_stream stream) {
  return guarded(__func__, [&] {
    backend_of(context).wait(stream);
    backend_of(context).report_faults(stream);
  });
}

qk_status qk_wait(qk_context *context, qk_stream stream) {
  return guarded(__func__, [&] { backend_of(context).wait(stream); });
}

qk_status qk_report_faults(qk_context *context, qk_stream stream) {
  return guarded(__func__, [&] { backend_of(context).report_faults(stream); });
}
