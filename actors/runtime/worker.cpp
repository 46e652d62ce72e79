#include "actors/runtime/worker.h"

#include <utility>

#include "engines/support/interrupt.h"

namespace troupe {

Worker::Worker(std::function<void()> wake, int threads) : wake_(std::move(wake)) {
  for (int i = 0; i < threads; ++i) threads_.emplace_back([this](const std::stop_token& token) { work(token); });
}

void Worker::post(Job job) {
  const std::scoped_lock lock(mutex_);
  jobs_.push_back(std::move(job));
  posted_.notify_one();
}

void Worker::hand_back(Job job) {
  std::unique_lock lock(mutex_);
  handed_back_.push_back(std::move(job));
  lock.unlock();
  wake_();
}

void Worker::run_handed_back() {
  std::unique_lock lock(mutex_);
  const std::deque<Job> jobs = std::exchange(handed_back_, {});
  lock.unlock();
  for (const Job& job : jobs) job();
}

void Worker::stop() {
  for (std::jthread& thread : threads_) thread.request_stop();
  threads_.clear();
  // Jobs hold promises, which would keep the actor alive.
  jobs_.clear();
  handed_back_.clear();
}

void Worker::work(const std::stop_token& token) {
  const InterruptScope scope(token);
  while (true) {
    std::unique_lock lock(mutex_);
    posted_.wait(lock, token, [this] { return !jobs_.empty(); });
    if (token.stop_requested()) return;
    const Job job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    job();
  }
}

}  // namespace troupe
