#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <stop_token>
#include <thread>
#include <vector>

namespace troupe {

/// The thread on which a role calls its engine, with a queue for handing results back to the role's actor.
class Worker {
 public:
  using Job = std::function<void()>;

  /// `wake` must lead the actor to call `run_handed_back`. With several threads, jobs start in order but may end in
  /// any.
  explicit Worker(std::function<void()> wake, int threads = 1);

  /// Jobs run in order, inside an InterruptScope, and must not throw. A job may post another.
  void post(Job job);

  /// Leaves `job` for the actor's thread.
  void hand_back(Job job);
  void run_handed_back();

  /// Interrupts the running job, waits for it, and drops the rest.
  void stop();

 private:
  void work(const std::stop_token& token);

  std::function<void()> wake_;
  std::mutex mutex_;
  std::condition_variable_any posted_;
  std::deque<Job> jobs_;
  std::deque<Job> handed_back_;
  std::vector<std::jthread> threads_;
};

}  // namespace troupe
