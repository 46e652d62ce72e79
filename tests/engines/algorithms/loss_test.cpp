#include "engines/algorithms/loss.h"

#include <ATen/ops/tensor.h>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <cmath>
#include <limits>
#include <set>

#include "engines/algorithms/aggregation.h"
#include "engines/algorithms/loss_registry.h"
#include "engines/algorithms/policy_loss.h"
#include "engines/algorithms/reward_shaping.h"
#include "messages/training.h"
#include "tests/engines/algorithms/verl_vectors.h"

namespace troupe {
namespace {

using Catch::Matchers::WithinAbs;
using testing::flattened;
using testing::verl_cases;
using testing::verl_input;

at::Tensor doubles(const std::vector<double>& values) {
  return at::tensor(values, at::kDouble);
}

at::Tensor verl_tensor(const char* name) {
  return doubles(flattened(verl_input(name)));
}

double largest_difference(const at::Tensor& left, const at::Tensor& right) {
  return left.sub(right).abs().max().item<double>();
}

struct Evaluation {
  double loss;
  at::Tensor gradient;
  at::Tensor entropy_gradient;
  Totals totals;
};

Evaluation evaluate(const LossSettings& settings, LossInput input) {
  input.outputs = input.outputs.clone().requires_grad_();
  input.entropy = (input.entropy.defined() ? input.entropy : input.outputs.detach()).clone().requires_grad_();
  const LossOutput output = losses().make(settings.name, settings)->evaluate(input);
  output.loss.backward();
  return {.loss = output.loss.item<double>(),
          .gradient = input.outputs.grad(),
          .entropy_gradient = input.entropy.grad(),
          .totals = output.totals};
}

struct Step {
  LossInput input;
  double denominator = 0.0;
};

Step verl_step(const char* outputs, const std::string& aggregation) {
  const std::map<std::string, Aggregation> modes{{"token-mean", Aggregation::token_mean},
                                                 {"seq-mean-token-mean", Aggregation::sequence_mean},
                                                 {"seq-mean-token-sum", Aggregation::sequence_sum},
                                                 {"seq-mean-token-sum-norm", Aggregation::constant}};
  Step step;
  std::vector<double> weights;
  for (const nlohmann::json& row : verl_input("mask")) {
    const LossWeights share = loss_weights(modes.at(aggregation), row.get<std::vector<std::uint8_t>>(), 7);
    weights.insert(weights.end(), share.weights.begin(), share.weights.end());
    step.denominator += share.denominator;
  }
  step.input = {.outputs = verl_tensor(outputs),
                .entropy = verl_tensor("values").abs(),
                .weights = doubles(weights),
                .columns = {{column::advantages, verl_tensor("advantages")},
                            {column::proximal_logprobs, verl_tensor("proximal_logprobs")},
                            {column::sampler_logprobs, verl_tensor("sampler_logprobs")},
                            {column::reference_logprobs, verl_tensor("reference_logprobs")},
                            {column::old_values, verl_tensor("values")},
                            {column::returns, verl_tensor("returns")}},
                .lengths = std::vector<std::int64_t>(verl_input("mask").size(), 7)};
  return step;
}

/// Each loss with each correction, and every term on.
std::vector<LossSettings> every_loss() {
  std::vector<LossSettings> all;
  for (const std::string& name : losses().names()) {
    if (name == "command" || name == "preference") continue;  // tests/peers has the user's formula, and pairs.
    for (const Correction kind : {Correction::none, Correction::token, Correction::sequence, Correction::mask}) {
      for (const KlEstimator estimator : {KlEstimator::k1, KlEstimator::k2, KlEstimator::k3}) {
        all.push_back({.name = name,
                       .correction = kind,
                       .correction_floor = 0.5,
                       .entropy_coef = 0.1,
                       .kl_coef = 0.2,
                       .kl_estimator = estimator});
      }
    }
  }
  return all;
}

/// The weight that the correction gives each token: its gradient when the advantage is -1 and the ratio 1.
at::Tensor correction_weights(LossSettings settings, LossInput input) {
  settings.name = "importance_sampling";
  input.outputs = input.columns.at(column::proximal_logprobs);
  input.columns[column::advantages] = input.outputs.new_full(input.outputs.sizes(), -1);
  return evaluate(settings, input).gradient;
}

/// Returns the name of the loss that matched.
std::string check_loss_against_verl(const nlohmann::json& entry) {
  const std::map<std::string, std::string> names{{"ppo_loss", "ppo"},
                                                 {"decoupled_ppo_loss", "ppo"},
                                                 {"gspo_loss", "gspo"},
                                                 {"cispo_loss", "cispo"},
                                                 {"value_loss", "value"}};
  const std::map<std::string, Correction> levels{
      {"", Correction::none}, {"token", Correction::token}, {"sequence", Correction::sequence}};
  const LossSettings settings{.name = names.at(entry.at("function")),
                              .clip_low = entry.value("clip_low", 0.0),
                              .clip_high = entry.value("clip_high", 0.0),
                              .dual_clip = entry.value("dual_clip", 0.0),
                              .correction = levels.at(entry.value("level", "")),
                              .correction_cap = entry.value("cap", 0.0),
                              .value_clip = entry.value("value_clip", 0.0)};
  Step step = verl_step(settings.name == "value" ? "new_values" : "logprobs", entry.at("aggregation"));
  step.input.columns[column::advantages] = verl_tensor(entry.value("uses", "advantages").c_str());

  const Evaluation result = evaluate(settings, step.input);
  CHECK_THAT(result.loss / step.denominator, WithinAbs(entry.at("loss").get<double>(), 1e-7));
  CHECK(largest_difference(result.gradient.div(step.denominator), doubles(flattened(entry.at("gradient")))) < 1e-7);
  if (entry.contains("weights")) {
    CHECK(largest_difference(correction_weights(settings, step.input), doubles(flattened(entry.at("weights")))) < 1e-7);
  }
  return settings.name;
}

/// Checks the KL token by token, both as a term of the loss and as a penalty in the reward.
void check_kl_against_verl(const nlohmann::json& entry) {
  const std::map<std::string, KlEstimator> estimators{
      {"k1", KlEstimator::k1}, {"k2", KlEstimator::k2}, {"k3", KlEstimator::k3}};
  const KlEstimator estimator = estimators.at(entry.at("estimator"));
  const std::vector<double> expected = flattened(entry.at("per_token"));
  const std::vector<double> mask = flattened(verl_input("mask"));
  const std::vector<double> logprobs = flattened(verl_input("logprobs"));
  const std::vector<double> reference = flattened(verl_input("reference_logprobs"));
  for (std::size_t t = 0; t < mask.size(); ++t) {
    if (mask[t] == 0) continue;
    const double log_ratio = logprobs[t] - reference[t];
    CHECK_THAT(kl_estimate(estimator, log_ratio), WithinAbs(expected[t], 1e-7));

    const Evaluation result = evaluate(
        {.correction = Correction::none, .kl_coef = 0.5, .kl_estimator = estimator},
        {.outputs = doubles({logprobs[t]}),
         .weights = doubles({1}),
         .columns = {{column::advantages, doubles({0})}, {column::reference_logprobs, doubles({reference[t]})}}});
    const double slope = (kl_estimate(estimator, log_ratio + 1e-5) - kl_estimate(estimator, log_ratio - 1e-5)) / 2e-5;
    CHECK_THAT(result.loss, WithinAbs(0.5 * expected[t], 1e-7));
    CHECK_THAT(result.totals.at(total::kl), WithinAbs(expected[t], 1e-7));
    CHECK_THAT(result.gradient.item<double>(), WithinAbs(0.5 * slope, 1e-7));
  }
}

TEST_CASE("every loss, correction and KL estimator matches verl, gradients included") {
  std::set<std::string> matched;
  for (const nlohmann::json& entry : verl_cases(testing::VerlCases::of_losses)) {
    INFO(entry.dump().substr(0, 100));
    if (entry.at("function") == "kl") {
      check_kl_against_verl(entry);
      matched.insert(entry.at("estimator").get<std::string>());
    } else {
      matched.insert(check_loss_against_verl(entry));
    }
  }
  CHECK(matched == std::set<std::string>{"cispo", "gspo", "k1", "k2", "k3", "ppo", "value"});
}

/// One response, whose ratios to the proximal policy and from that to the sampler are both 1.5, 0.9, 0.5 and 4.
LossInput four_tokens() {
  const at::Tensor log_ratios = doubles({1.5, 0.9, 0.5, 4}).log();
  return {.outputs = log_ratios.sub(2),
          .weights = doubles({1, 1, 1, 1}),
          .columns = {{column::advantages, doubles({1, 1, -1, -1})},
                      {column::proximal_logprobs, doubles({-2, -2, -2, -2})},
                      {column::sampler_logprobs, log_ratios.neg().sub(2)}},
          .lengths = {4}};
}

TEST_CASE("the losses differ in what they do with a ratio outside the range") {
  const auto check = [](const char* name, const std::vector<double>& gradient, double clipped) {
    INFO(name);
    const Evaluation result =
        evaluate({.name = name, .clip_high = 0.28, .correction = Correction::none}, four_tokens());
    CHECK(largest_difference(result.gradient, doubles(gradient)) < 1e-5);
    CHECK(result.totals.at(total::clipped) == clipped);
  };
  check("importance_sampling", {-1.5, -0.9, 0.5, 4}, 0);
  check("cispo", {-1.28, -0.9, 0.8, 1.28}, 3);
  check("gspo", {0, 0, 1.28186, 1.28186}, 2);
}

TEST_CASE("a correction truncates or drops the weights outside its range, and counts them") {
  const auto check = [](Correction kind, const std::vector<double>& weights, double capped) {
    const LossSettings settings{.correction = kind, .correction_floor = 0.6};
    CHECK(largest_difference(correction_weights(settings, four_tokens()), doubles(weights)) < 1e-12);
    CHECK(evaluate(settings, four_tokens()).totals[total::capped] == capped);
  };
  check(Correction::none, {1, 1, 1, 1}, 0);
  check(Correction::token, {1.5, 0.9, 0.5, 2}, 1);
  check(Correction::sequence, {2, 2, 2, 2}, 4);
  check(Correction::mask, {1.5, 0.9, 0, 0}, 2);
}

TEST_CASE("the entropy bonus is aggregated as the loss is, and is not corrected") {
  const LossInput input = verl_step("logprobs", "seq-mean-token-mean").input;
  const std::string name = GENERATE("ppo", "gspo", "cispo", "importance_sampling");
  const Evaluation plain = evaluate({.name = name}, input);
  const Evaluation with_bonus = evaluate({.name = name, .entropy_coef = 0.25}, input);
  CHECK_THAT(plain.loss - with_bonus.loss, WithinAbs(0.25 * input.entropy.dot(input.weights).item<double>(), 1e-12));
  CHECK(largest_difference(with_bonus.entropy_gradient, input.weights.mul(-0.25)) < 1e-12);
  CHECK(with_bonus.gradient.equal(plain.gradient));
}

TEST_CASE("dual clipping is off unless asked for") {
  const LossInput input{
      .outputs = doubles({1.5, 0.9, 0.5, 4}).log(),
      .weights = doubles({1, 1, 1, 1}),
      .columns = {{column::advantages, doubles({1, 1, -1, -1})}, {column::proximal_logprobs, doubles({0, 0, 0, 0})}}};
  const Evaluation plain = evaluate({.clip_high = 0.28, .correction = Correction::none}, input);
  CHECK(largest_difference(plain.gradient, doubles({0, -0.9, 0, 4})) < 1e-12);
  CHECK(plain.totals.at(total::clipped) == 2);
  const Evaluation dual = evaluate({.clip_high = 0.28, .dual_clip = 3, .correction = Correction::none}, input);
  CHECK_THAT(dual.loss / 4, WithinAbs(0.405, 1e-12));
}

TEST_CASE("without a proximal column the gradient is the truncated importance-weighted one") {
  const Evaluation result = evaluate({}, {.outputs = doubles({1.5, 0.5, 4, 9}).log(),
                                          .weights = doubles({1, 1, 0.5, 0}),
                                          .columns = {{column::advantages, doubles({1, -1, 3, 0})},
                                                      {column::sampler_logprobs, doubles({0, 0, 0, 0})}}});
  CHECK(largest_difference(result.gradient, doubles({-1.5, 0.5, -3, 0})) < 1e-12);
  CHECK(result.totals.at(total::clipped) == 0);
  CHECK_THAT(result.totals.at(total::ratio), WithinAbs(6.0, 1e-12));
  CHECK_THAT(result.totals.at(total::ratio_squared), WithinAbs(18.5, 1e-12));
  CHECK_THAT(result.totals.at(total::logprob_gap), WithinAbs(std::log(12.0), 1e-12));
}

TEST_CASE("log-ratios of plus and minus 200 give finite results in fp32") {
  const auto floats = [](const std::vector<double>& values) { return doubles(values).to(at::kFloat); };
  const at::Tensor others = floats({-200, -200, 0, 0});
  const LossInput input{.outputs = floats({0, 0, -200, -200}),
                        .weights = floats({1, 1, 1, 1}),
                        .columns = {{column::advantages, floats({1, -1, 1, -1})},
                                    {column::proximal_logprobs, others},
                                    {column::reference_logprobs, others},
                                    {column::sampler_logprobs, floats({0, -400, -200, -200})},
                                    {column::old_values, others},
                                    {column::returns, others}},
                        .lengths = {2, 2}};
  for (const LossSettings& settings : every_loss()) {
    CAPTURE(settings.name, settings.correction, settings.kl_estimator);
    const Evaluation result = evaluate(settings, input);
    CHECK(std::isfinite(result.loss));
    CHECK(result.gradient.isfinite().all().item<bool>());
    for (const auto& [name, sum] : result.totals) CHECK(std::isfinite(sum));
  }
  CHECK(kl_estimate(KlEstimator::k3, 200) == 10);
  CHECK(kl_estimate(KlEstimator::k3, -200) == 10);
}

TEST_CASE("NaN in masked slots changes no loss, gradient or total") {
  const LossInput input = verl_step("logprobs", "token-mean").input;
  const auto poison = [&](const at::Tensor& values) {
    return values.masked_fill(input.weights.eq(0), std::numeric_limits<double>::quiet_NaN());
  };
  LossInput with_nan = input;
  with_nan.outputs = poison(input.outputs);
  with_nan.entropy = poison(input.entropy);
  for (auto& [name, values] : with_nan.columns) values = poison(values);

  for (const LossSettings& settings : every_loss()) {
    CAPTURE(settings.name, settings.correction, settings.kl_estimator);
    const Evaluation clean = evaluate(settings, input);
    const Evaluation poisoned = evaluate(settings, with_nan);
    CHECK(poisoned.loss == clean.loss);
    CHECK(poisoned.gradient.equal(clean.gradient));
    CHECK(poisoned.totals == clean.totals);
  }
}

TEST_CASE("a surrogate cannot sum over responses while it may be given parts of them") {
  class MeanLogprob final : public PolicyLoss {
    using PolicyLoss::PolicyLoss;
    [[nodiscard]] Surrogate surrogate(const Terms& terms, const UnmaskedTokens& tokens) const override {
      return {.losses = tokens.response_means(terms.logprobs)};
    }
  };
  CHECK_THROWS_WITH(MeanLogprob(LossSettings{}).evaluate(verl_step("logprobs", "seq-mean-token-mean").input),
                    Catch::Matchers::ContainsSubstring("override separates_by_token"));
}

TEST_CASE("a loss adds up over responses, and over any cut if it separates by token") {
  LossInput input = verl_step("logprobs", "seq-mean-token-mean").input;
  input.weights.slice(0, 14, 21).zero_();  // A response with only masked tokens.
  const std::int64_t tokens_in_part = GENERATE(1, 5);
  for (const LossSettings& settings : every_loss()) {
    CAPTURE(settings.name, settings.correction, settings.kl_estimator);
    const Evaluation whole = evaluate(settings, input);
    const std::int64_t size = losses().make(settings.name, settings)->separates_by_token() ? tokens_in_part : 7;
    double loss = 0.0;
    for (std::int64_t begin = 0; begin < input.outputs.numel(); begin += size) {
      const auto cut = [&](const at::Tensor& tensor) { return tensor.slice(0, begin, begin + size); };
      LossInput part{.outputs = cut(input.outputs), .entropy = cut(input.entropy), .weights = cut(input.weights)};
      for (const auto& [name, values] : input.columns) part.columns[name] = cut(values);
      part.lengths = {part.outputs.numel()};
      const Evaluation result = evaluate(settings, part);
      REQUIRE(largest_difference(result.gradient, cut(whole.gradient)) < 1e-12);
      loss += result.loss;
    }
    CHECK_THAT(loss, WithinAbs(whole.loss, 1e-12));
  }
}

TEST_CASE("with centred scores, an advantage that is the same for every token moves nothing") {
  const at::Tensor sampler = doubles({2, 1, 0, -1, -3}).log_softmax(0);
  const at::Tensor proximal = doubles({-1, 1.2, 0.3, 2, 0}).log_softmax(0);
  const auto rows = [](const at::Tensor& distribution) { return distribution.expand({5, 5}); };
  for (const Correction kind : {Correction::none, Correction::token, Correction::mask}) {
    const auto drift = [&](bool centres) {
      const at::Tensor logits = doubles({-0.8, 1, 0.5, 2.1, 0}).requires_grad_();
      const at::Tensor policy = logits.log_softmax(0);
      // Each id is a token, weighted by how often the sampler draws it.
      LossInput input{.outputs = policy,
                      .weights = sampler.exp(),
                      .columns = {{column::advantages, doubles({1, 1, 1, 1, 1})},
                                  {column::sampler_logprobs, sampler},
                                  {column::proximal_logprobs, proximal},
                                  {column::proximal_candidates, rows(proximal)}},
                      .candidates = rows(policy)};
      if (centres) input.columns[column::sampler_candidates] = rows(sampler);
      losses()
          .make("importance_sampling", {.correction = kind, .correction_floor = 0.5})
          ->evaluate(input)
          .loss.backward();
      return logits.grad().abs().max().item<double>();
    };
    CAPTURE(kind);
    CHECK(drift(false) > 0.01);
    CHECK(drift(true) < 1e-9);
  }
}

TEST_CASE("the value clip can be turned off") {
  const LossInput input{.outputs = doubles({1}),
                        .weights = doubles({1}),
                        .columns = {{column::old_values, doubles({0})}, {column::returns, doubles({2})}}};
  const Evaluation clipped = evaluate({.name = "value"}, input);
  CHECK(clipped.loss == 1.125);
  CHECK(clipped.totals.at(total::clipped) == 1);
  CHECK(evaluate({.name = "value", .value_clip = 0}, input).loss == 0.5);
}

TEST_CASE("only responses without a gradient are ignored") {
  const std::string name = GENERATE("ppo", "gspo", "cispo", "importance_sampling");
  const TrainingResponse no_advantage{.weights = {1, 0}, .columns = {{column::advantages, {0, 5}}}};
  CHECK(losses().make(name, {})->ignores(no_advantage));
  CHECK_FALSE(losses().make(name, {})->ignores({.weights = {1, 1}, .columns = {{column::advantages, {0, 1e-20F}}}}));
  CHECK_FALSE(losses().make(name, {.entropy_coef = 0.1})->ignores(no_advantage));
  CHECK_FALSE(losses().make(name, {.kl_coef = 0.1})->ignores(no_advantage));
  CHECK(losses().make(name, {.kl_coef = 0.1})->ignores({.weights = {0}, .columns = {{column::advantages, {1}}}}));
  CHECK_FALSE(losses().make("value", {})->ignores({.weights = {1}, .columns = {{column::advantages, {0}}}}));
}

TEST_CASE("a missing column is named") {
  const LossInput input{
      .outputs = doubles({0}), .weights = doubles({1}), .columns = {{column::advantages, doubles({1})}}};
  CHECK_THROWS_WITH(evaluate({}, input), Catch::Matchers::ContainsSubstring("sampler_logprobs"));
}

}  // namespace
}  // namespace troupe
