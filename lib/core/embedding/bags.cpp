#include "lib/core/embedding/bags.h"

#include "lib/core/error.h"

namespace qk {

void fail_with(const qk_fault &fault) {
  if (fault.kind == QK_FAULT_EXPERT || fault.kind == QK_FAULT_EXPERT_MAP) {
    const bool is_id = fault.kind == QK_FAULT_EXPERT;
    fail(QK_BAD_INDEX, is_id ? "ids[" : "expert_map[", fault.position, "] is ", fault.value,
         ", but must be -1 or name an expert",
         is_id ? ", or an entry of the map if there is one" : "", " (in qk_moe)");
  }
  if (fault.feature == kNoFeature) {
    fail(QK_BAD_INDEX, "indices[", fault.position, "] is ", fault.value,
         ", but must be a row of the weights (in qk_gather_rows)");
  }
  const auto describe = [&](const char *array, const char *rule) {
    return concat(array, "[", fault.position, "] is ", fault.value, ", but must ", rule,
                  " (feature ", fault.feature, " of an embedding bag call)");
  };
  fail(QK_BAD_INDEX,
       fault.kind == QK_FAULT_INDEX ? describe("indices", "lie within the table or its mapping")
       : fault.kind == QK_FAULT_OFFSET
           ? describe("offsets", "lie within the indices, and not below the offset before it")
           : describe("mapping", "be -1 or a row of the table"));
}

void deliver(qk_fault fault, qk_fault *record) {
  if (record == nullptr) {
    fail_with(fault);
  }
  if (record->kind == QK_FAULT_NONE) {
    fault.struct_size = record->struct_size;
    *record = fault;
  }
}

}  // namespace qk
