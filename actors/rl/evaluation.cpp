#include "actors/rl/evaluation.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "actors/rl/rollout.h"
#include "actors/rl/sample_metrics.h"
#include "engines/support/error.h"
#include "engines/support/random.h"

namespace troupe {
namespace {

/// Keeps evaluation's random streams apart from training's.
constexpr std::uint64_t evaluation_stream = 0x6576616c;

struct Sum {
  double total = 0.0;
  double count = 0.0;
};

struct Tally {
  double responses = 0.0;
  double reward = 0.0;
  double tokens = 0.0;
  double truncated = 0.0;
  double graded = 0.0;
  double correct = 0.0;
  double errors = 0.0;
  double prompts = 0.0;
  std::map<std::int64_t, double> passes;  ///< By k, summed over prompts. Empty with one sample a prompt.
  std::map<std::string, Sum> extras;      ///< The scores' own metrics.

  void operator+=(const Tally& other) {
    responses += other.responses;
    reward += other.reward;
    tokens += other.tokens;
    truncated += other.truncated;
    graded += other.graded;
    correct += other.correct;
    errors += other.errors;
    prompts += other.prompts;
    for (const auto& [name, sum] : other.extras) {
      extras[name] = {.total = extras[name].total + sum.total, .count = extras[name].count + sum.count};
    }
    for (const auto& [k, chance] : other.passes) passes[k] += chance;
  }

  void report(const std::string& prefix, Metrics& metrics) const {
    metrics[prefix + "responses"] = responses;
    metrics[prefix + "reward"] = reward / responses;
    metrics[prefix + "length_mean"] = tokens / responses;
    metrics[prefix + "truncated_fraction"] = truncated / responses;
    if (graded > errors) metrics[prefix + "accuracy"] = correct / responses;
    if (errors > 0) metrics[prefix + "grader_errors"] = errors;
    for (const auto& [name, sum] : extras) metrics[prefix + score_metric_name(name)] = sum.total / sum.count;
    if (passes.empty()) return;
    metrics[prefix + "mean@" + std::to_string(passes.rbegin()->first)] =
        (graded > errors ? correct : reward) / responses;
    for (const auto& [k, chances] : passes) metrics[prefix + "pass@" + std::to_string(k)] = chances / prompts;
  }
};

/// The chance that `k` of the responses, drawn without replacement, include one that passed.
double pass_at(std::int64_t k, std::int64_t responses, std::int64_t passed) {
  double none = 1.0;
  for (std::int64_t drawn = 0; drawn < k; ++drawn) {
    none *= static_cast<double>(std::max<std::int64_t>(0, responses - passed - drawn)) /
            static_cast<double>(responses - drawn);
  }
  return 1.0 - none;
}

/// Where there are no right answers, any reward above 0 passes.
bool passes(const Score& score) {
  return score.verdict == Verdict::scored ? score.reward > 0.0 : score.verdict == Verdict::correct;
}

Tally tally_of(const Rollout& rollout) {
  Tally tally{.prompts = 1.0};
  const std::int64_t samples = std::ssize(rollout.scores);
  const std::int64_t passed = std::ranges::count_if(rollout.scores, passes);
  for (std::int64_t k = 1; k < samples; k *= 2) tally.passes[k] = pass_at(k, samples, passed);
  if (samples > 1) tally.passes[samples] = pass_at(samples, samples, passed);
  for (std::size_t i = 0; i < rollout.responses.size(); ++i) {
    const Response& response = rollout.responses[i];
    const Score& score = rollout.scores[i];
    tally += {.responses = 1.0,
              .reward = score.reward,
              .tokens = static_cast<double>(std::ssize(response.tokens) - std::ranges::count(response.mask, 0)),
              .truncated = response.finish == Finish::length ? 1.0 : 0.0,
              .graded = score.verdict == Verdict::scored ? 0.0 : 1.0,
              .correct = score.verdict == Verdict::correct ? 1.0 : 0.0,
              .errors = score.verdict == Verdict::grader_error ? 1.0 : 0.0};
    for (const auto& [name, value] : score.metrics) {
      tally.extras[name].total += value;
      ++tally.extras[name].count;
    }
  }
  return tally;
}

/// Sums by source and row, so that the order of arrival cannot change the last digits.
Metrics summarise(const std::vector<EvalSource>& sources, const std::vector<std::vector<Tally>>& tallies) {
  Metrics metrics;
  Tally whole;
  for (std::size_t source = 0; source < sources.size(); ++source) {
    Tally part;
    for (const Tally& row : tallies[source]) part += row;
    if (sources.size() > 1) part.report("eval/" + sources[source].name + "/", metrics);
    whole += part;
  }
  whole.report("eval/", metrics);
  return metrics;
}

}  // namespace

Evaluation::Evaluation(EvalSettings settings, std::uint64_t seed, std::vector<EvalSource> sources,
                       std::shared_ptr<Episodes> episodes)
    : settings_(std::move(settings)), seed_(seed), sources_(std::move(sources)), episodes_(std::move(episodes)) {
  if (settings_.samples < 1) throw InputError("eval.samples: must be at least 1");
  for (const EvalSource& source : sources_) {
    if (source.prompts->size() == 0) throw InputError("data.eval: '" + source.name + "' has no prompts; add some");
  }
}

Task<Metrics> Evaluation::measure(Roles& roles, WeightSnapshot weights) const {
  const WeightSnapshot pinned = std::move(weights);  // A parameter would pin it until the task is destroyed.
  const std::int64_t window = std::max<std::int64_t>(1, max_responses_in_flight / settings_.samples);
  std::vector<std::vector<Tally>> tallies(sources_.size());
  std::int64_t in_flight = 0;
  Signal scored;
  for (std::size_t source = 0; source < sources_.size(); ++source) {
    const PromptSource& prompts = *sources_[source].prompts;
    tallies[source].resize(prompts.size());
    for (std::size_t row = 0; row < prompts.size(); ++row) {
      while (in_flight >= window) co_await scored;
      ++in_flight;
      const auto record = [&tally = tallies[source][row], &in_flight, &scored](const Rollout& rollout) {
        tally = tally_of(rollout);
        --in_flight;
        scored.notify();
      };
      roll_out(roles, episodes_.get(), prompts.at(row), request_for(source, row, pinned),
               {.step = pinned.version, .evaluation = true}, record);
    }
  }
  while (in_flight > 0) co_await scored;
  co_return summarise(sources_, tallies);
}

GenerateRequest Evaluation::request_for(std::size_t source, std::size_t row, const WeightSnapshot& weights) const {
  // Training's ids are even.
  const std::uint64_t id =
      random_bits({evaluation_stream, static_cast<std::uint64_t>(weights.version), source, row}) | 1U;
  // It goes ahead of every untrained step, to let go of its version soon. By waiting for that version to be installed,
  // it lets the engine use one copy of the weights for both.
  GenerateRequest request{.sample = {.id = id, .priority = weights.version, .sampling = settings_.sampling},
                          .min_version = weights.version,
                          .pinned = weights};
  for (std::uint64_t sample = 0; std::cmp_less(sample, settings_.samples); ++sample) {
    request.sample.draws.push_back({.seed = random_bits({seed_, evaluation_stream, source, row, sample}),
                                    .max_new_tokens = settings_.max_new_tokens});
  }
  return request;
}

EvalDriver::EvalDriver(Evaluation evaluation, WeightSnapshot weights)
    : evaluation_(std::move(evaluation)), weights_(std::move(weights)) {
  if (!evaluation_.has_sources()) throw InputError("data.eval: is not set; name the prompts to evaluate on");
}

Task<> EvalDriver::run(Roles& roles) {
  roles.publish(weights_);
  metrics_ = co_await evaluation_.measure(roles, weights_);
  co_return {};
}

}  // namespace troupe
