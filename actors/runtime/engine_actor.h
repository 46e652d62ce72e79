#pragma once

#include <caf/actor_cast.hpp>
#include <caf/send.hpp>
#include <caf/typed_event_based_actor.hpp>
#include <caf/typed_response_promise.hpp>

#include <cstdint>
#include <deque>
#include <exception>
#include <utility>

#include "actors/runtime/protocol.h"
#include "actors/runtime/worker.h"
#include "engines/support/stopwatch.h"

namespace troupe {

/// Wakes an actor when its worker thread has handed back a job.
struct WorkHandedBack {
  TROUPE_FIELDS()
};

template <class Handle>
using WithWorker = typename Handle::template extend<Tell<WorkHandedBack>>;

/// The base of an actor whose engine blocks. The engine runs on a worker thread, so the actor is always free to answer.
/// Its behaviour must include `on_handed_back()`.
template <class Handle>
class EngineActor : public WithWorker<Handle>::base {
 public:
  EngineActor(caf::actor_config& config, const char* role, int threads = 1)
      : WithWorker<Handle>::base(config),
        role_(role),
        worker_([this] { caf::anon_send(caf::actor_cast<WithWorker<Handle>>(this), WorkHandedBack{}); }, threads) {}

  void on_exit() override { worker_.stop(); }

 protected:
  Worker& worker() { return worker_; }

  auto on_handed_back() {
    return [this](WorkHandedBack) { worker_.run_handed_back(); };
  }

  /// The status of an actor that does all its work through `compute`.
  [[nodiscard]] RoleStatus work_status() const {
    return {.activity = activities_.empty() ? "idle" : activities_.front(),
            .pending = static_cast<std::int64_t>(activities_.size()),
            .seconds = activity_time_.seconds(),
            .busy_seconds = busy_seconds_ + (activities_.empty() ? 0.0 : activity_time_.seconds()),
            .version = version_};
  }

  auto on_status() {
    return [this](StatusRequest) { return work_status(); };
  }

  void report_version(Version version) { version_ = version; }

  /// Answers the current request with what `job` returns on the worker thread, or with the error that it throws.
  template <class Job, class Answer = std::invoke_result_t<Job>>
  caf::typed_response_promise<Answer> compute(const char* activity, Job job) {
    auto promise = this->template make_response_promise<Answer>();
    if (activities_.empty()) activity_time_ = {};
    activities_.push_back(activity);
    worker_.post([this, promise, job = std::move(job)]() mutable {
      try {
        answer(promise, job());
      } catch (...) {
        answer(promise, to_error(role_, std::current_exception()));
      }
    });
    return promise;
  }

 private:
  template <class Promise, class Outcome>
  void answer(Promise promise, Outcome outcome) {
    worker_.hand_back([this, promise = std::move(promise), outcome = std::move(outcome)]() mutable {
      activities_.pop_front();
      busy_seconds_ += std::exchange(activity_time_, {}).seconds();
      promise.deliver(std::move(outcome));
    });
  }

  const char* role_;
  std::deque<const char*> activities_;
  Stopwatch activity_time_;
  double busy_seconds_ = 0.0;
  Version version_ = -1;
  Worker worker_;
};

}  // namespace troupe
