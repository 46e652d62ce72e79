#include "engines/inference/sampling_loop.h"

#include <algorithm>
#include <utility>

#include "engines/inference/inference_engine.h"
#include "engines/support/error.h"
#include "engines/support/random.h"

namespace troupe {

SamplingLoop::SamplingLoop(std::shared_ptr<InferenceEngine> engine) : engine_(std::move(engine)) {}

void SamplingLoop::install(const WeightSnapshot& weights) {
  begin("installing version " + std::to_string(weights.version));
  const Stopwatch watch;
  engine_->install(weights);
  installed_ = weights.version;
  end({.install_seconds = watch.seconds()});
}

void SamplingLoop::add(GenerateRequest request) {
  // After a run goes back to a checkpoint, an episode must not reuse the KV cache that the discarded weights filled
  // under the same id.
  for (Draw& draw : request.sample.draws) {
    if (draw.episode != 0) draw.episode = random_bits({draw.episode, static_cast<std::uint64_t>(request.incarnation)});
  }
  const Version needed = request.min_version;
  waiting_.emplace(needed, std::move(request));
  end({});
}

void SamplingLoop::reset() {
  for (const std::uint64_t id : std::exchange(admitted_, {})) engine_->cancel(id);
  waiting_.clear();
  installed_.reset();
  end({});
}

std::vector<SampledGroup> SamplingLoop::partial_groups() const {
  std::vector<SampledGroup> groups = engine_->partial_groups();
  for (const auto& [version, request] : waiting_) {
    SampledGroup& group = groups.emplace_back(SampledGroup{.id = request.sample.id});
    for (const Draw& draw : request.sample.draws) group.responses.push_back(draw.begun);
  }
  std::erase_if(groups, [](const SampledGroup& group) {
    return std::ranges::all_of(group.responses, [](const Response& response) { return response.tokens.empty(); });
  });
  return groups;
}

bool SamplingLoop::can_advance() const {
  return can_admit() || engine_->has_work();
}

SamplingLoop::Slice SamplingLoop::advance() {
  begin("sampling");
  Slice slice{.refused = admit()};
  const Stopwatch watch;
  InferenceProgress progress = engine_->has_work() ? engine_->step() : InferenceProgress{};
  slice.finished = std::move(progress.finished);
  for (const SampledGroup& group : slice.finished) admitted_.erase(group.id);
  for (const auto& [id, reason] : progress.failed) {
    admitted_.erase(id);
    slice.refused.push_back({.id = id, .reason = reason});
  }
  end({.sampled_tokens = progress.sampled_tokens,
       .idle_seconds = progress.yielded ? watch.seconds() : 0.0,
       .prefilled_tokens = progress.prefilled_tokens});
  return slice;
}

GeneratorUsage SamplingLoop::usage() const {
  const std::scoped_lock lock(mutex_);
  GeneratorUsage usage = usage_;
  if (idle_) usage.idle_seconds += idle_->seconds();
  return usage;
}

RoleStatus SamplingLoop::status() const {
  const double busy_seconds = std::max(0.0, lifetime_.seconds() - usage().idle_seconds);
  const std::scoped_lock lock(mutex_);
  return {
      .activity = activity_, .seconds = activity_time_.seconds(), .busy_seconds = busy_seconds, .version = version_};
}

bool SamplingLoop::can_admit() const {
  return installed_ && !waiting_.empty() && waiting_.begin()->first <= *installed_;
}

std::vector<SamplingLoop::Refusal> SamplingLoop::admit() {
  std::vector<Refusal> refused;
  while (can_admit()) {
    GenerateRequest request = std::move(waiting_.extract(waiting_.begin()).mapped());
    const std::uint64_t id = request.sample.id;
    try {
      engine_->submit(std::move(request.sample), request.pinned);
      admitted_.insert(id);
    } catch (const InputError& error) {
      refused.push_back({.id = id, .reason = error.what()});
    }
  }
  return refused;
}

void SamplingLoop::begin(std::string activity) {
  const std::scoped_lock lock(mutex_);
  if (idle_) usage_.idle_seconds += idle_->seconds();
  idle_.reset();
  set_activity(std::move(activity));
}

void SamplingLoop::end(const GeneratorUsage& used) {
  const bool has_more = can_advance();
  const std::scoped_lock lock(mutex_);
  usage_.sampled_tokens += used.sampled_tokens;
  usage_.prefilled_tokens += used.prefilled_tokens;
  usage_.idle_seconds += used.idle_seconds;
  usage_.install_seconds += used.install_seconds;
  version_ = installed_.value_or(-1);
  if (has_more) return;
  if (!idle_) idle_.emplace();
  set_activity(waiting_.empty() ? "idle" : "waiting for version " + std::to_string(waiting_.begin()->first));
}

void SamplingLoop::set_activity(std::string activity) {
  if (activity != activity_) activity_time_ = {};
  activity_ = std::move(activity);
}

}  // namespace troupe
