#include "actors/generator.h"

#include <caf/actor_system.hpp>

#include <chrono>
#include <cstdint>
#include <map>
#include <unordered_map>
#include <utility>

#include "actors/runtime/engine_actor.h"
#include "actors/runtime/protocol.h"
#include "engines/inference/sampling_loop.h"

namespace troupe {
namespace {

/// A checkpoint does without half-generated responses rather than wait for a stuck engine.
constexpr std::chrono::seconds partials_deadline{5};

class Generator final : public EngineActor<GeneratorActor::extend<Tell<Tick>>> {
 public:
  Generator(caf::actor_config& config, std::shared_ptr<InferenceEngine> engine)
      : EngineActor(config, role::generator), loop_(std::move(engine)) {}

  behavior_type make_behavior() override {
    return {
        [this](GenerateRequest& message) { return generate(std::move(message)); },
        [this](WeightSnapshot& weights) { return install(std::move(weights)); },
        [this](PartialsRequest) { return partial_groups(); },
        [this](UsageRequest) { return loop_.usage(); },
        [this](StatusRequest) { return status(); },
        [this](Tick) { answer_partials(overdue_partials_++, {}); },
        on_handed_back(),
    };
  }

  void on_exit() override {
    EngineActor::on_exit();
    const caf::error down = caf::make_error(caf::sec::request_receiver_down);
    drop_callers(down);
    for (auto& [number, promise] : std::exchange(partials_, {})) promise.deliver(down);
  }

 private:
  struct Caller {
    std::uint64_t id = 0;  ///< The caller's id for the group. Callers' ids may clash, so the engine gets a fresh one.
    caf::typed_response_promise<SampledGroup> promise;
  };

  caf::typed_response_promise<SampledGroup> generate(GenerateRequest group) {
    auto promise = make_response_promise<SampledGroup>();
    if (!follow(group.incarnation)) {
      promise.deliver(superseded());
      return promise;
    }
    const std::uint64_t id = next_id_++;
    callers_.emplace(id, Caller{.id = std::exchange(group.sample.id, id), .promise = promise});
    post([this, group = std::move(group)]() mutable { loop_.add(std::move(group)); });
    return promise;
  }

  caf::typed_response_promise<Installed> install(WeightSnapshot weights) {
    auto promise = make_response_promise<Installed>();
    if (!follow(weights.incarnation)) {
      promise.deliver(Installed{weights.version});  // An error would end the subscription.
      return promise;
    }
    post([this, promise, weights = std::move(weights)] {
      loop_.install(weights);
      worker().hand_back(
          [answer = promise, version = weights.version]() mutable { answer.deliver(Installed{version}); });
    });
    return promise;
  }

  /// Returns false for an outdated incarnation. A newer one cancels all the work of the one before.
  bool follow(std::int64_t incarnation) {
    if (incarnation > incarnation_) {
      incarnation_ = incarnation;
      drop_callers(superseded());
      post([this] { loop_.reset(); });
    }
    return incarnation == incarnation_;
  }

  static caf::error superseded() {
    return to_error({.role = role::generator, .cause = "the run has gone back to a checkpoint"});
  }

  void drop_callers(const caf::error& error) {
    for (auto& [id, caller] : std::exchange(callers_, {})) caller.promise.deliver(error);
  }

  caf::typed_response_promise<PartialGroups> partial_groups() {
    auto promise = make_response_promise<PartialGroups>();
    const std::uint64_t number = next_partials_++;
    partials_.emplace(number, promise);
    post([this, number] {
      worker().hand_back(
          [this, number, groups = loop_.partial_groups()]() mutable { answer_partials(number, std::move(groups)); });
    });
    delayed_send(this, partials_deadline, Tick{});
    return promise;
  }

  void answer_partials(std::uint64_t number, std::vector<SampledGroup> groups) {
    const auto asked = partials_.extract(number);
    if (asked.empty()) return;
    std::erase_if(groups, [this](const SampledGroup& group) { return !callers_.contains(group.id); });
    for (SampledGroup& group : groups) group.id = callers_.at(group.id).id;
    asked.mapped().deliver(PartialGroups{std::move(groups)});
  }

  [[nodiscard]] RoleStatus status() const {
    RoleStatus status = loop_.status();
    status.pending = static_cast<std::int64_t>(callers_.size());
    return status;
  }

  /// Runs `job` on the worker thread, and then keeps the engine going a step at a time. Each step queues behind the
  /// groups and weights that have come meanwhile, and none waits for this actor.
  void post(Worker::Job job) {
    worker().post([this, job = std::move(job)] {
      if (broken_) return;
      try {
        job();
        if (loop_.can_advance() && !std::exchange(step_queued_, true)) post([this] { advance(); });
      } catch (...) {
        broken_ = true;
        worker().hand_back([this, error = to_error(role::generator, std::current_exception())] { quit(error); });
      }
    });
  }

  void advance() {
    step_queued_ = false;
    if (!loop_.can_advance()) return;
    SamplingLoop::Slice slice = loop_.advance();
    if (slice.finished.empty() && slice.refused.empty()) return;
    worker().hand_back([this, slice = std::move(slice)]() mutable { answer_callers(slice); });
  }

  void answer_callers(SamplingLoop::Slice& slice) {
    for (SampledGroup& group : slice.finished) {
      const auto caller = callers_.extract(group.id);
      if (caller.empty()) continue;
      group.id = caller.mapped().id;
      caller.mapped().promise.deliver(std::move(group));
    }
    for (const auto& [id, reason] : slice.refused) {
      const auto caller = callers_.extract(id);
      if (!caller.empty()) caller.mapped().promise.deliver(to_error({.role = role::generator, .cause = reason}));
    }
  }

  std::unordered_map<std::uint64_t, Caller> callers_;
  std::uint64_t next_id_ = 0;
  std::int64_t incarnation_ = 0;
  std::map<std::uint64_t, caf::typed_response_promise<PartialGroups>> partials_;  ///< Unanswered, by number.
  std::uint64_t next_partials_ = 0;
  std::uint64_t overdue_partials_ = 0;

  // Used only on the worker thread.
  SamplingLoop loop_;
  bool step_queued_ = false;
  bool broken_ = false;
};

}  // namespace

GeneratorActor spawn_generator(caf::actor_system& system, std::shared_ptr<InferenceEngine> engine,
                               const BroadcasterActor& broadcaster) {
  const GeneratorActor generator = system.spawn<Generator>(std::move(engine));
  caf::anon_send(broadcaster, Subscribe{}, WeightSubscriber(generator));
  return generator;
}

}  // namespace troupe
