#pragma once

#include <caf/typed_event_based_actor.hpp>
#include <caf/typed_response_promise.hpp>

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <map>
#include <utility>

#include "actors/cluster/pools.h"

namespace troupe {

/// Spreads one kind of request over workers that come and go. It keeps each request until it is answered.
template <class Worker, class Request, class Answer>
class PoolActor : public Pool<Worker>::base {
 public:
  PoolActor(caf::actor_config& config, std::int64_t capacity) : Pool<Worker>::base(config), capacity_(capacity) {}

  void on_exit() override {
    drop_jobs();
    members_.clear();
  }

 protected:
  using QueueKey = std::pair<std::int64_t, std::uint64_t>;  ///< A priority, and the order of arrival.

  struct Job {
    Request request;
    std::int64_t load = 1;
    std::uint64_t affinity = 0;  ///< Jobs with the same nonzero affinity go to one worker, while it has room.
    caf::typed_response_promise<Answer> promise;
  };
  using Jobs = std::map<QueueKey, Job>;

  struct PoolWorker {
    Worker actor;
    Jobs jobs;
    std::int64_t load = 0;
  };

  caf::typed_response_promise<Answer> take(std::int64_t priority, Job job) {
    auto promise = job.promise = this->template make_response_promise<Answer>();
    waiting_.emplace(QueueKey{priority, arrivals_++}, std::move(job));
    dispatch();
    return promise;
  }

  auto on_member_added() {
    return [this](Member member, const Worker& actor) {
      members_[member.node].actor = actor;
      dispatch();
    };
  }

  auto on_member_removed() {
    return [this](Member member) { remove(member.node); };
  }

  auto on_status() {
    return [this](StatusRequest) {
      std::int64_t pending = 0;
      for_each_job([&](Job&) { ++pending; });
      return RoleStatus{.activity = members_.empty() ? "waiting for a worker" : "working", .pending = pending};
    };
  }

  template <class Visit>
  void for_each_job(const Visit& visit) {
    for (auto& [key, job] : waiting_) visit(job);
    for (auto& [node, member] : members_) {
      for (auto& [key, job] : member.jobs) visit(job);
    }
  }

  void drop_jobs() {
    for_each_job([](Job& job) { job.promise.deliver(caf::make_error(caf::sec::request_receiver_down)); });
    waiting_.clear();
    for (auto& [node, member] : members_) member = {.actor = member.actor};
  }

  std::map<std::int64_t, PoolWorker>& members() { return members_; }

 private:
  void dispatch() {
    while (!waiting_.empty() && !members_.empty()) {
      const auto member = choose(waiting_.begin()->second);
      if (member->second.load >= capacity_) return;
      const auto& [key, job] = *member->second.jobs.insert(waiting_.extract(waiting_.begin())).position;
      member->second.load += job.load;
      this->request(member->second.actor, caf::infinite, job.request)
          .then([this, node = member->first, which = key](Answer& answer) { finish(node, which, std::move(answer)); },
                [this, node = member->first, which = key](caf::error& error) {
                  // A worker that is gone is about to be removed. Any other error is its answer.
                  if (error == caf::sec::request_receiver_down || error == caf::exit_reason::remote_link_unreachable)
                    return;
                  finish(node, which, std::move(error));
                });
    }
  }

  auto choose(const Job& job) {
    if (job.affinity != 0) {
      const auto usual = std::next(members_.begin(), static_cast<std::ptrdiff_t>(job.affinity % members_.size()));
      if (usual->second.load < capacity_) return usual;
    }
    return std::ranges::min_element(members_, {}, [](const auto& entry) { return entry.second.load; });
  }

  /// An answer that comes after its job was requeued or dropped is ignored.
  template <class Outcome>
  void finish(std::int64_t node, QueueKey key, Outcome outcome) {
    const auto member = members_.find(node);
    if (member == members_.end()) return;
    auto job = member->second.jobs.extract(key);
    if (!job) return;
    member->second.load -= job.mapped().load;
    job.mapped().promise.deliver(std::move(outcome));
    dispatch();
  }

  void remove(std::int64_t node) {
    if (auto member = members_.extract(node)) waiting_.merge(member.mapped().jobs);
    dispatch();
  }

  std::int64_t capacity_;
  std::map<std::int64_t, PoolWorker> members_;
  Jobs waiting_;
  std::uint64_t arrivals_ = 0;
};

}  // namespace troupe
