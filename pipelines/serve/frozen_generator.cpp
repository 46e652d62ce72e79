#include "pipelines/serve/frozen_generator.h"

#include <algorithm>
#include <utility>

#include "engines/devices/devices.h"
#include "engines/inference/inference_engine.h"
#include "engines/weights/model_io.h"
#include "pipelines/deploy/engines.h"

namespace troupe {

void FrozenGenerator::generate(SampleRequest request, RoleClient::Then<SampledGroup> then, OnProblem otherwise) {
  worker_.post([this, sample = std::move(request), caller = Caller{std::move(then), std::move(otherwise)}]() mutable {
    sample.id = calls_++;
    callers_.emplace(sample.id, std::move(caller));
    work([&] {
      SamplingLoop& loaded = loop();
      // Pinned, so that a draw that is not finite fails only its own request.
      loaded.add({.sample = std::move(sample), .pinned = weights_});
    });
  });
}

void FrozenGenerator::work(const Worker::Job& job) {
  try {
    job();
    if (!loop_ || !loop_->can_advance() || std::exchange(step_queued_, true)) return;
    worker_.post([this] { work([this] { advance(); }); });
  } catch (const std::exception& error) {
    loop_.reset();
    weights_ = {};
    while (!callers_.empty()) refuse(callers_.begin()->first, model_.source.name + " failed: " + error.what());
  }
}

SamplingLoop& FrozenGenerator::loop() {
  if (loop_) return *loop_;
  const Placement placement = choose_placement(config_.device, config_.dtype);
  GeneratorConfig generator = config_.generator;
  // On a GPU the engine would take most of the free memory, which the clients' models need.
  if (placement.device == DeviceKind::cuda) {
    const ModelSummary& shape = model_.summary;
    const std::int64_t bytes = min_kv_cache_bytes(shape.kv_bytes_per_token, 1, shape.context_length, shape.state_bytes);
    const double one_context = static_cast<double>(bytes) / bytes_per_gib;
    generator.kv_cache_gb = std::min(one_context, generator.kv_cache_gb.value_or(one_context));
  }
  weights_ = {.tensors = load_policy(model_.source, placement, config_.rl.seed)};
  loop_ = std::make_unique<SamplingLoop>(make_inference_engine(model_, generator, placement));
  loop_->install(weights_);
  return *loop_;
}

void FrozenGenerator::advance() {
  step_queued_ = false;
  if (!loop_) return;
  SamplingLoop::Slice slice = loop_->advance();
  for (SampledGroup& group : slice.finished) {
    Caller caller = std::move(callers_.extract(group.id).mapped());
    roles_.post([then = std::move(caller.then), answer = std::move(group)]() mutable { then(std::move(answer)); });
  }
  for (const auto& [id, reason] : slice.refused) refuse(id, reason);
}

void FrozenGenerator::refuse(std::uint64_t id, const std::string& reason) {
  Caller caller = std::move(callers_.extract(id).mapped());
  roles_.post([otherwise = std::move(caller.otherwise), reason] { otherwise({.by_user = false, .text = reason}); });
}

}  // namespace troupe
