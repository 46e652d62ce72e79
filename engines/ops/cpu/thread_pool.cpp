#include "engines/ops/cpu/thread_pool.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "engines/support/cgroup.h"

// OpenMP is no use here: each role would get threads of its own, whose barriers stall when two roles compute.
namespace troupe {
namespace {

constexpr std::size_t cache_line = 64;
/// Longer than the gaps between the kernels of one forward pass, and far shorter than a pass.
constexpr std::chrono::microseconds spin_time{200};

int allowed_cores() {
  cpu_set_t mask;
  const int cores = ::sched_getaffinity(0, sizeof mask, &mask) == 0
                        ? CPU_COUNT(&mask)
                        : static_cast<int>(std::thread::hardware_concurrency());
  const double quota = std::min<double>(cores, cgroup_limits().cores.value_or(cores));
  return std::max(1, static_cast<int>(std::lround(quota)));
}

template <class Condition>
bool spin_until(const Condition& condition) {
  const auto deadline = std::chrono::steady_clock::now() + spin_time;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
  }
  return true;
}

struct Job {
  std::int64_t count;
  void (*run)(const void*, std::int64_t);
  const void* task;
  std::atomic<std::int64_t> next{0};

  bool run_one() {
    const std::int64_t index = next.fetch_add(1);
    if (index < count) run(task, index);
    return index < count;
  }
};

/// Where a role posts its job. The job may end only once it is removed from the slot and no helper thread is in it.
struct alignas(cache_line) Slot {
  std::atomic_flag claimed;
  std::atomic<Job*> job{nullptr};
  std::atomic<int> visitors{0};
};

class Pool {
 public:
  /// Never destroyed, so that its threads need no shutdown.
  static Pool& instance() {
    static Pool* const pool = new Pool;
    return *pool;
  }

  [[nodiscard]] int budget() const { return budget_; }
  [[nodiscard]] int share() const { return std::max(1, budget_ / std::max(1, leases_.load())); }

  void limit(int cores) {
    const std::scoped_lock lock(mutex_);
    budget_ = cores > 0 ? std::min(cores, cores_) : cores_;
    changed_.notify_all();
  }

  void add_leases(int count) {
    const std::scoped_lock lock(mutex_);
    leases_ += count;
    if (count < 0) changed_.notify_all();
  }

  bool wait_for_idle(std::chrono::milliseconds patience) {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, patience, [this] { return leases_ == 0; });
  }

  void run(Job& job) {
    Slot* const slot = job.count > 1 && may_help(0) ? post(job) : nullptr;
    while (job.run_one()) {
    }
    if (slot == nullptr) return;
    slot->job = nullptr;
    while (!spin_until([slot] { return slot->visitors == 0; })) std::this_thread::yield();
    slot->claimed.clear();
  }

 private:
  Pool() {
    for (int helper = 0; helper + 1 < cores_; ++helper) std::thread([this, helper] { serve(helper); }).detach();
  }

  [[nodiscard]] bool may_help(int helper) const { return helper < budget_ - std::max(1, leases_.load()); }

  Slot* post(Job& job) {
    for (Slot& slot : slots_) {
      if (slot.claimed.test_and_set()) continue;
      slot.job = &job;
      ++posted_;
      posted_.notify_all();
      return &slot;
    }
    return nullptr;
  }

  [[noreturn]] void serve(int helper) {
    for (;;) {
      if (!may_help(helper)) {
        std::unique_lock lock(mutex_);
        changed_.wait(lock, [&] { return may_help(helper); });
      }
      const std::uint32_t seen = posted_;
      for (std::size_t offset = 0; offset < slots_.size(); ++offset) {
        visit(slots_[(helper + offset) % slots_.size()], helper);
      }
      if (!spin_until([&] { return posted_ != seen; })) posted_.wait(seen);
    }
  }

  void visit(Slot& slot, int helper) const {
    if (slot.job == nullptr) return;
    ++slot.visitors;
    if (Job* const job = slot.job) {
      while (may_help(helper) && job->run_one()) {
      }
    }
    --slot.visitors;
  }

  std::array<Slot, 4> slots_;
  alignas(cache_line) std::atomic<std::uint32_t> posted_{0};
  alignas(cache_line) const int cores_ = allowed_cores();
  std::atomic<int> budget_{cores_};
  std::atomic<int> leases_{0};
  std::mutex mutex_;
  std::condition_variable changed_;
};

}  // namespace

int core_budget() {
  return Pool::instance().budget();
}

void limit_cores(int cores) {
  Pool::instance().limit(cores);
}

CoreLease::CoreLease() {
  Pool::instance().add_leases(1);
}

CoreLease::~CoreLease() {
  Pool::instance().add_leases(-1);
}

int core_share() {
  return Pool::instance().share();
}

bool wait_for_idle_cores(std::chrono::milliseconds patience) {
  return Pool::instance().wait_for_idle(patience);
}

void detail::run_tasks(std::int64_t count, void (*run)(const void*, std::int64_t), const void* task) {
  Job job{.count = count, .run = run, .task = task};
  Pool::instance().run(job);
}

}  // namespace troupe
