#include "actors/sampler.h"

#include <utility>

#include "engines/inference/inference_engine.h"
#include "engines/support/error.h"

namespace troupe {

Sampler::Sampler(std::shared_ptr<InferenceEngine> engine) : engine_(std::move(engine)) {}

void Sampler::install(const WeightSnapshot& weights) {
  begin("installing version " + std::to_string(weights.version));
  const Stopwatch watch;
  engine_->install(weights);
  installed_ = weights.version;
  end({.install_seconds = watch.seconds()});
}

void Sampler::add(GenerateRequest request) {
  const Version needed = request.min_version;
  waiting_.emplace(needed, std::move(request));
  end({});
}

bool Sampler::can_advance() const {
  return can_admit() || engine_->has_work();
}

Sampler::Slice Sampler::advance() {
  begin("sampling");
  Slice slice{.refused = admit()};
  const Stopwatch watch;
  InferenceProgress progress = engine_->has_work() ? engine_->step() : InferenceProgress{};
  slice.finished = std::move(progress.finished);
  end({.sampled_tokens = progress.sampled_tokens, .idle_seconds = progress.yielded ? watch.seconds() : 0.0});
  return slice;
}

GeneratorUsage Sampler::usage() const {
  const std::scoped_lock lock(mutex_);
  GeneratorUsage usage = usage_;
  if (idle_) usage.idle_seconds += idle_->seconds();
  return usage;
}

std::string Sampler::activity() const {
  const std::scoped_lock lock(mutex_);
  return activity_;
}

bool Sampler::can_admit() const {
  return installed_ && !waiting_.empty() && waiting_.begin()->first <= *installed_;
}

std::vector<Sampler::Refusal> Sampler::admit() {
  std::vector<Refusal> refused;
  while (can_admit()) {
    GenerateRequest request = std::move(waiting_.extract(waiting_.begin()).mapped());
    const std::uint64_t id = request.sample.id;
    try {
      engine_->submit(std::move(request.sample), request.pinned);
    } catch (const InputError& error) {
      refused.push_back({.id = id, .reason = error.what()});
    }
  }
  return refused;
}

void Sampler::begin(std::string activity) {
  const std::scoped_lock lock(mutex_);
  if (idle_) usage_.idle_seconds += idle_->seconds();
  idle_.reset();
  activity_ = std::move(activity);
}

void Sampler::end(const GeneratorUsage& used) {
  const bool has_more = can_advance();
  const std::scoped_lock lock(mutex_);
  usage_.sampled_tokens += used.sampled_tokens;
  usage_.idle_seconds += used.idle_seconds;
  usage_.install_seconds += used.install_seconds;
  if (has_more) return;
  if (!idle_) idle_.emplace();
  activity_ = waiting_.empty() ? "idle" : "waiting for version " + std::to_string(waiting_.begin()->first);
}

}  // namespace troupe
