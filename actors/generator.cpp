#include "actors/generator.h"

#include <caf/actor_system.hpp>

#include <cstdint>
#include <unordered_map>
#include <utility>

#include "actors/runtime/engine_actor.h"
#include "actors/sampler.h"

namespace troupe {
namespace {

class Generator final : public EngineActor<GeneratorActor> {
 public:
  Generator(caf::actor_config& config, std::shared_ptr<InferenceEngine> engine)
      : EngineActor(config, role::generator), sampler_(std::move(engine)) {}

  behavior_type make_behavior() override {
    return {
        [this](GenerateRequest& message) { return generate(std::move(message)); },
        [this](WeightSnapshot& weights) { return install(std::move(weights)); },
        [](PartialsRequest) { return PartialGroups{}; },
        [this](UsageRequest) { return sampler_.usage(); },
        [this](StatusRequest) { return RoleStatus{sampler_.activity(), static_cast<std::int64_t>(callers_.size())}; },
        on_handed_back(),
    };
  }

  void on_exit() override {
    EngineActor::on_exit();
    for (auto& [id, caller] : callers_) caller.promise.deliver(caf::make_error(caf::sec::request_receiver_down));
    callers_.clear();
  }

 private:
  struct Caller {
    std::uint64_t id = 0;  ///< Its own name for the group. Callers' names may clash, so the engine gets ours.
    caf::typed_response_promise<SampledGroup> promise;
  };

  caf::typed_response_promise<SampledGroup> generate(GenerateRequest group) {
    auto promise = make_response_promise<SampledGroup>();
    const std::uint64_t id = next_id_++;
    callers_.emplace(id, Caller{.id = std::exchange(group.sample.id, id), .promise = promise});
    post([this, group = std::move(group)]() mutable { sampler_.add(std::move(group)); });
    return promise;
  }

  caf::typed_response_promise<Installed> install(WeightSnapshot weights) {
    auto promise = make_response_promise<Installed>();
    post([this, promise, weights = std::move(weights)] {
      sampler_.install(weights);
      worker().hand_back(
          [answer = promise, version = weights.version]() mutable { answer.deliver(Installed{version}); });
    });
    return promise;
  }

  /// Runs `job` on the worker thread, and then keeps the engine going a step at a time. Each step queues behind the
  /// groups and weights that have come meanwhile, and none waits for this actor.
  void post(Worker::Job job) {
    worker().post([this, job = std::move(job)] {
      if (broken_) return;
      try {
        job();
        if (sampler_.can_advance() && !std::exchange(step_queued_, true)) post([this] { advance(); });
      } catch (...) {
        broken_ = true;
        worker().hand_back([this, error = to_error(role::generator, std::current_exception())] { quit(error); });
      }
    });
  }

  void advance() {
    step_queued_ = false;
    Sampler::Slice slice = sampler_.advance();
    if (slice.finished.empty() && slice.refused.empty()) return;
    worker().hand_back([this, slice = std::move(slice)]() mutable { answer_callers(slice); });
  }

  void answer_callers(Sampler::Slice& slice) {
    for (SampledGroup& group : slice.finished) {
      Caller caller = take_caller(group.id);
      group.id = caller.id;
      caller.promise.deliver(std::move(group));
    }
    for (const auto& [id, reason] : slice.refused) {
      take_caller(id).promise.deliver(to_error({.role = role::generator, .cause = reason}));
    }
  }

  Caller take_caller(std::uint64_t id) {
    Caller caller = std::move(callers_.at(id));
    callers_.erase(id);
    return caller;
  }

  std::unordered_map<std::uint64_t, Caller> callers_;
  std::uint64_t next_id_ = 0;

  // The worker thread's.
  Sampler sampler_;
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
