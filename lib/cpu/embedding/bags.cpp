#include "lib/cpu/embedding/bags.h"

#include <algorithm>
#include <mutex>

namespace qk::cpu {
namespace {

// A task starts with nothing prefetched, so tasks are as long as sharing the work evenly allows.
int64_t bags_per_task(const BagCall &call, int threads) {
  constexpr int64_t kTasksPerThread = 4;
  constexpr int64_t kLeastWork = 256;  // in rows, read or written
  constexpr int64_t kMostWork = 4096;
  const int64_t all_bags = call.bags.y.rows * std::ssize(call.features);
  const int64_t work = call.bags.index_count + all_bags;
  const int64_t task_work = std::clamp(work / (threads * kTasksPerThread), kLeastWork, kMostWork);
  return ceil_div(task_work * all_bags, work);
}

}  // namespace

void embedding_bag(ThreadPool &pool, const KernelSet &kernels, const BagCall &call) {
  const int64_t bag_count = call.bags.y.rows;
  const int64_t task_bags = bags_per_task(call, pool.threads());
  const int64_t feature_tasks = ceil_div(bag_count, task_bags);

  std::mutex mutex;
  qk_fault first_fault{};
  int64_t faulty_task = INT64_MAX;
  pool.parallel_for(feature_tasks * std::ssize(call.features), [&](int64_t task) {
    const Feature &feature = call.features[task / feature_tasks];
    const int64_t first = task % feature_tasks * task_bags;
    const int64_t end = std::min(first + task_bags, bag_count);
    qk_fault fault{};
    kernels.bag_kernel(feature.table.format, call.bags.pooling)(call.bags, feature, first, end,
                                                                fault);
    if (fault.kind != QK_FAULT_NONE) {
      const std::scoped_lock lock(mutex);
      if (task < faulty_task) {
        faulty_task = task;
        first_fault = fault;
      }
    }
  });

  if (first_fault.kind != QK_FAULT_NONE) {
    deliver(first_fault, call.fault);
  }
}

}  // namespace qk::cpu
