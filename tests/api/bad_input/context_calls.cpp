#include "tests/api/bad_input/calls.h"

namespace qk::test {

std::vector<Call> context_calls() {
  const std::vector bad_sizes = {QK_BAD(a.size = -1, "size is -1"),
                                 QK_BAD(a.size = two_to(56) + 1, "size is 72057594037927937"),
                                 QK_BAD(a.size = INT64_MAX, "size is 9223372036854775807")};
  return {
      {QK_CALL(qk_create, a.options.get(), a.new_context),
       .structs = {QK_STRUCT(qk_context_options, "options", kOptional, a.options)},
       .bad_inputs = {QK_BAD(a.new_context = nullptr, "context is NULL"),
                      QK_BAD(a.options.device_type = kUnknown, "device_type is 99"),
                      QK_BAD(a.options.device_type = -1, "device_type is -1"),
                      QK_BAD(a.options.device_index = -1, "device_index is -1"),
                      QK_BAD(a.options.device_index = 1, "device_index is 1"),
                      QK_BAD(a.options.cpu_threads = -1, "cpu_threads is -1"),
                      QK_BAD(a.options.cpu_threads = 1025, "cpu_threads is 1025", "1024"),
                      QK_BAD(a.options.cpu_spin_microseconds = -2, "cpu_spin_microseconds is -2"),
                      QK_BAD(a.options.cpu_spin_microseconds = 1000001, "1000001", "1000000"),
                      QK_BAD(a.options.cpu_parallel_user = &a, "cpu_parallel_for is NULL"),
                      QK_BAD(a.options.flags = kUnknownFlag, "flags is"),
                      QK_BAD((a.options.flags = QK_CONTEXT_BATCH_INVARIANT,
                              a.options.cublas_min_m = 64),
                             "cublas_min_m is 64", "batch-invariant"),
                      QK_BAD(a.options.cublas_min_m = -1, "cublas_min_m is -1")}},

      {QK_CALL(qk_destroy, static_cast<qk_context *>(a.to_destroy)), .handle = "qk_context",
       .takes_null_handle = true},

      {QK_CALL(qk_get_context_info, a.context, a.info.get()), .handle = "qk_context",
       .structs = {QK_STRUCT(qk_context_info, "info", kFilled, a.info)}},

      {QK_CALL(qk_allocate, a.context, a.size, a.new_memory), .handle = "qk_context",
       .bad_inputs = bad_sizes + std::vector{QK_BAD(a.new_memory = nullptr, "memory is NULL")}},

      {QK_CALL(qk_free, a.context, nullptr), .handle = "qk_context"},

      {QK_CALL(qk_copy, a.context, a.destination, a.source, a.size, nullptr),
       .handle = "qk_context",
       .bad_inputs =
           bad_sizes + std::vector{QK_BAD(a.destination = nullptr, "destination is NULL"),
                                   QK_BAD(a.source = nullptr, "source is NULL"),
                                   QK_BAD(a.destination = past(a.source, 255), "overlaps source"),
                                   QK_BAD(a.source = past(a.destination, 255), "overlaps source")}},

      {QK_CALL(qk_create_stream, a.context, a.new_stream), .handle = "qk_context",
       .bad_inputs = {QK_BAD(a.new_stream = nullptr, "stream is NULL")}},

      {QK_CALL(qk_destroy_stream, a.context, nullptr), .handle = "qk_context"},

      {QK_CALL(qk_synchronize, a.context, nullptr), .handle = "qk_context"},
      {QK_CALL(qk_wait, a.context, nullptr), .handle = "qk_context"},
      {QK_CALL(qk_report_faults, a.context, nullptr), .handle = "qk_context"},
  };
}

}  // namespace qk::test
