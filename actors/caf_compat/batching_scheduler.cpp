#include "actors/caf_compat/batching_scheduler.h"

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/policy/unprofiled.hpp>
#include <caf/scheduler/coordinator.hpp>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <utility>

namespace troupe {
namespace {

/// How long a queued job waits for a running thread before an idle thread takes it.
constexpr std::chrono::microseconds grace{500};

/// While jobs are queued, one idle thread (the relief) stands by, so that a handler that blocks holds up no other.
class JobQueue {
 public:
  void push(caf::resumable* job) {
    std::unique_lock lock(mutex_);
    jobs_.push_back(job);
    call_relief(lock);
  }

  /// Waits for a job. Call `finish` once it has run.
  caf::resumable* pop() {
    std::unique_lock lock(mutex_);
    while (jobs_.empty()) {
      called_.wait(lock, [this] { return relief_ == Relief::called; });
      relief_ = Relief::standing_by;
      unattended_.wait_for(lock, grace, [this] { return running_ == 0 && !jobs_.empty(); });
      relief_ = Relief::none;
    }
    caf::resumable* job = jobs_.front();
    jobs_.pop_front();
    ++running_;
    if (!jobs_.empty()) call_relief(lock);
    return job;
  }

  void finish() { --running_; }

  std::deque<caf::resumable*> take_rest() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(jobs_, {});
  }

 private:
  enum class Relief : std::uint8_t { none, called, standing_by };

  /// Unlocks first, or the thread that wakes would wait again for the lock.
  void call_relief(std::unique_lock<std::mutex>& lock) {
    const Relief before = relief_;
    if (before == Relief::none) relief_ = Relief::called;
    lock.unlock();
    if (before == Relief::none) called_.notify_one();
    if (before == Relief::standing_by && running_ == 0) unattended_.notify_one();
  }

  std::mutex mutex_;
  std::condition_variable called_;
  std::condition_variable unattended_;
  std::deque<caf::resumable*> jobs_;
  Relief relief_ = Relief::none;
  std::atomic<int> running_ = 0;
};

/// Implements CAF's scheduler policy interface.
struct Batching : caf::policy::unprofiled {
  struct QueueData : JobQueue {
    explicit QueueData(caf::scheduler::abstract_coordinator* /*owner*/) {}
  };
  struct NoData {
    explicit NoData(caf::scheduler::abstract_coordinator* /*owner*/) {}
  };
  using coordinator_data = QueueData;
  using worker_data = NoData;

  static void central_enqueue(auto* scheduler, caf::resumable* job) { scheduler->data().push(job); }
  static void external_enqueue(auto* thread, caf::resumable* job) { central_enqueue(thread->parent(), job); }
  static void internal_enqueue(auto* thread, caf::resumable* job) { central_enqueue(thread->parent(), job); }
  static void resume_job_later(auto* thread, caf::resumable* job) { central_enqueue(thread->parent(), job); }
  static caf::resumable* dequeue(auto* thread) { return thread->parent()->data().pop(); }
  static void after_resume(auto* thread, caf::resumable* /*job*/) { thread->parent()->data().finish(); }

  static void foreach_resumable(auto* /*thread*/, auto /*visit*/) {}
  static void foreach_central_resumable(auto* scheduler, auto visit) {
    // Ending one job may queue another.
    for (auto rest = scheduler->data().take_rest(); !rest.empty(); rest = scheduler->data().take_rest()) {
      for (caf::resumable* job : rest) visit(job);
    }
  }
};

}  // namespace

void use_batching_scheduler(caf::actor_system_config& config) {
  config.load<caf::scheduler::coordinator<Batching>>();
}

}  // namespace troupe
