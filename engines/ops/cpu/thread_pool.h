#pragma once

#include <chrono>
#include <cstdint>

/// The process has one budget of cores. A role that computes holds one of them, and the rest help whichever roles
/// have work, so a role that waits lends its cores without anyone handing them over.
namespace troupe {

/// The number of cores that the affinity mask and the cgroup allow, or less after `limit_cores`.
int core_budget();

/// 0 lifts the limit.
void limit_cores(int cores);

/// Marks this thread as a role that is computing.
class CoreLease {
 public:
  CoreLease();
  ~CoreLease();
  CoreLease(const CoreLease&) = delete;
  CoreLease& operator=(const CoreLease&) = delete;
};

/// How many threads a role can count on now. Results must never depend on it.
int core_share();

/// Waits until no role holds a lease; false if `patience` ran out first.
bool wait_for_idle_cores(std::chrono::milliseconds patience);

namespace detail {
void run_tasks(std::int64_t count, void (*run)(const void*, std::int64_t), const void* task);
}  // namespace detail

/// Calls task(0) to task(count - 1) on this thread and any idle cores. A task must not throw.
template <class Task>
void parallel_for(std::int64_t count, const Task& task) {
  detail::run_tasks(
      count, [](const void* erased, std::int64_t index) { (*static_cast<const Task*>(erased))(index); }, &task);
}

/// Calls task(begin, end) over [0, size) in pieces of `grain`, which start at its multiples.
template <class Task>
void parallel_ranges(std::int64_t size, std::int64_t grain, const Task& task) {
  parallel_for((size + grain - 1) / grain, [&](std::int64_t piece) {
    const std::int64_t begin = piece * grain;
    task(begin, begin + grain < size ? begin + grain : size);
  });
}

}  // namespace troupe
