#include "pipelines/rl/evaluation.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "engines/support/error.h"
#include "engines/support/random.h"
#include "pipelines/rl/eval_metrics.h"
#include "pipelines/rl/rollout.h"
#include "pipelines/rl/teaching.h"

namespace troupe {
namespace {

/// Keeps evaluation's random streams apart from training's.
constexpr std::uint64_t evaluation_stream = 0x6576616c;

/// Takes scored prompts as they arrive, and sums and reports them in order, so that rounding does not depend on the
/// order of arrival.
class OrderedResults {
 public:
  OrderedResults(const std::vector<EvalSource>& sources, Version version, RunObserver& observer)
      : sources_(sources), version_(version), observer_(observer), parts_(sources.size()) {}

  /// `number` counts the prompts of all sources.
  void add(std::int64_t number, std::size_t source, std::vector<TrainedSample> group) {
    early_.emplace(number, std::pair(source, std::move(group)));
    for (; !early_.empty() && early_.begin()->first == reported_; ++reported_) {
      const auto [index, samples] = std::move(early_.extract(early_.begin()).mapped());
      parts_[index].add(samples);
      whole_.add(samples);
      observer_.on_eval_samples(version_, sources_[index].name, samples);
    }
  }

  [[nodiscard]] Metrics metrics() const {
    Metrics metrics;
    whole_.report("eval/", metrics);
    if (sources_.size() == 1) return metrics;
    for (std::size_t index = 0; index < parts_.size(); ++index) {
      parts_[index].report("eval/" + sources_[index].name + "/", metrics);
    }
    return metrics;
  }

 private:
  const std::vector<EvalSource>& sources_;
  Version version_;
  RunObserver& observer_;
  std::map<std::int64_t, std::pair<std::size_t, std::vector<TrainedSample>>> early_;
  std::int64_t reported_ = 0;
  std::vector<EvalMetrics> parts_;
  EvalMetrics whole_;
};

}  // namespace

Evaluation::Evaluation(RlSettings settings, std::vector<EvalSource> sources, std::shared_ptr<Episodes> episodes)
    : settings_(std::move(settings)), sources_(std::move(sources)), episodes_(std::move(episodes)) {
  if (settings_.eval.samples < 1) throw InputError("eval.samples: must be at least 1");
  for (const EvalSource& source : sources_) {
    if (source.prompts->size() == 0) throw InputError("data.eval: '" + source.name + "' has no prompts; add some");
  }
}

Task<Metrics> Evaluation::measure(Roles& roles, WeightSnapshot weights, RunObserver& observer) {
  const WeightSnapshot pinned = std::move(weights);  // A parameter would pin it until the task is destroyed.
  const std::int64_t window = std::max<std::int64_t>(1, max_responses_in_flight / settings_.eval.samples);
  OrderedResults results(sources_, pinned.version, observer);
  std::int64_t issued = 0;
  std::int64_t in_flight = 0;
  Signal scored;
  const auto roll_out = [&](std::int64_t number, std::size_t source, std::size_t row) -> Task<> {
    const Prompt prompt = sources_[source].prompts->at(row);
    const ScoreContext context{
        .step = pinned.version, .evaluation = true, .has_reward = settings_.rewards(prompt.source)};
    Rollout rollout;
    co_await sample(roles, episodes_.get(), prompt, request_for(source, row, pinned), rollout);
    if (settings_.distill) co_await consult_teacher(roles, {}, settings_.eval.sampling.temperature, prompt, rollout);
    co_await score(roles, episodes_.get(), prompt, context, rollout);
    results.add(number, source,
                samples_of(prompt, static_cast<std::int64_t>(row), std::move(rollout), context.has_reward));
    --in_flight;
    scored.notify();
    co_return {};
  };
  for (std::size_t source = 0; source < sources_.size(); ++source) {
    const std::size_t prompts = sources_[source].prompts->size();
    const std::size_t rows = std::min<std::size_t>(prompts, settings_.eval.max_rows.value_or(prompts));
    for (std::size_t row = 0; row < rows; ++row) {
      while (in_flight >= window) co_await scored;
      ++in_flight;
      rollouts_.start(roll_out(issued++, source, row));
    }
  }
  while (in_flight > 0) co_await scored;
  co_return results.metrics();
}

GenerateRequest Evaluation::request_for(std::size_t source, std::size_t row, const WeightSnapshot& weights) const {
  // Training's ids are even.
  const std::uint64_t id =
      random_bits({evaluation_stream, static_cast<std::uint64_t>(weights.version), source, row}) | 1U;
  // The request has priority over every untrained step, so that its version is unpinned soon. It waits for that version
  // to be installed, so that evaluation and training rollouts share one copy of the weights.
  GenerateRequest request{.sample = {.id = id, .priority = weights.version, .sampling = settings_.eval.sampling},
                          .min_version = weights.version,
                          .pinned = weights};
  for (std::uint64_t draw = 0; std::cmp_less(draw, settings_.eval.samples); ++draw) {
    request.sample.draws.push_back({.seed = random_bits({settings_.seed, evaluation_stream, source, row, draw}),
                                    .max_new_tokens = settings_.eval.max_new_tokens});
  }
  return request;
}

EvalDriver::EvalDriver(Evaluation evaluation, WeightSnapshot weights, RunObserver& observer)
    : evaluation_(std::move(evaluation)), weights_(std::move(weights)), observer_(&observer) {
  if (!evaluation_.has_sources()) throw InputError("data.eval: is not set; name the prompts to evaluate on");
}

Task<> EvalDriver::run(Roles& roles) {
  roles.publish(weights_);
  metrics_ = co_await evaluation_.measure(roles, weights_, *observer_);
  co_return {};
}

}  // namespace troupe
