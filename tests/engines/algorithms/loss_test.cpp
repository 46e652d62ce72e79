#include "engines/algorithms/loss.h"

#include <ATen/ops/tensor.h>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <cmath>
#include <limits>

#include "engines/algorithms/aggregation.h"
#include "engines/algorithms/loss_registry.h"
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
  Totals totals;
};

Evaluation evaluate(const LossSettings& settings, LossInput input) {
  input.outputs = input.outputs.clone().requires_grad_();
  const LossOutput output = losses().make(settings.name, settings)->evaluate(input);
  output.loss.backward();
  return {.loss = output.loss.item<double>(), .gradient = input.outputs.grad(), .totals = output.totals};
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
    const LossShare share = loss_share(modes.at(aggregation), row.get<std::vector<std::uint8_t>>(), 7);
    weights.insert(weights.end(), share.weights.begin(), share.weights.end());
    step.denominator += share.denominator;
  }
  step.input = {.outputs = verl_tensor(outputs),
                .weights = doubles(weights),
                .columns = {{column::advantages, verl_tensor("advantages")},
                            {column::proximal_logprobs, verl_tensor("proximal_logprobs")},
                            {column::sampler_logprobs, verl_tensor("sampler_logprobs")},
                            {column::old_values, verl_tensor("values")},
                            {column::returns, verl_tensor("returns")}}};
  return step;
}

void check_against_verl(const nlohmann::json& entry, const LossSettings& settings, const char* outputs) {
  INFO(entry["function"] << " " << entry["aggregation"]);
  const Step step = verl_step(outputs, entry["aggregation"]);
  const Evaluation result = evaluate(settings, step.input);
  CHECK_THAT(result.loss / step.denominator, WithinAbs(entry["loss"].get<double>(), 1e-7));
  CHECK(largest_difference(result.gradient.div(step.denominator), doubles(flattened(entry["gradient"]))) < 1e-7);
}

LossSettings clipping_of(const nlohmann::json& entry, Correction correction) {
  return {.clip_low = entry["clip_low"],
          .clip_high = entry["clip_high"],
          .dual_clip = entry["dual_clip"],
          .correction = correction,
          .correction_cap = entry.value("cap", 0.0)};
}

TEST_CASE("PPO matches verl in every aggregation") {
  REQUIRE(verl_cases("ppo_loss").size() == 4);
  for (const nlohmann::json& entry : verl_cases("ppo_loss")) {
    check_against_verl(entry, clipping_of(entry, Correction::none), "logprobs");
  }
}

TEST_CASE("decoupled PPO matches verl") {
  const nlohmann::json entry = verl_cases("decoupled_ppo_loss").at(0);
  REQUIRE(entry["level"] == "token");
  check_against_verl(entry, clipping_of(entry, Correction::token), "logprobs");
}

TEST_CASE("the value loss matches verl") {
  const nlohmann::json entry = verl_cases("value_loss").at(0);
  check_against_verl(entry, {.name = "value", .value_clip = entry["value_clip"]}, "new_values");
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
  const Evaluation result = evaluate({}, {.outputs = floats({0, 0, -200, -200}),
                                          .weights = floats({1, 1, 1, 1}),
                                          .columns = {{column::advantages, floats({1, -1, 1, -1})},
                                                      {column::proximal_logprobs, floats({-200, -200, 0, 0})},
                                                      {column::sampler_logprobs, floats({0, -400, -200, -200})}}});
  CHECK(std::isfinite(result.loss));
  CHECK(result.gradient.isfinite().all().item<bool>());
  for (const auto& [name, sum] : result.totals) CHECK(std::isfinite(sum));
}

TEST_CASE("NaN in masked slots changes no loss, gradient or total") {
  const LossSettings settings{.name = GENERATE("ppo", "value")};
  LossInput input = verl_step("logprobs", "token-mean").input;
  const Evaluation clean = evaluate(settings, input);

  const at::Tensor masked = input.weights.eq(0);
  input.outputs.masked_fill_(masked, std::numeric_limits<double>::quiet_NaN());
  for (auto& [name, values] : input.columns) values.masked_fill_(masked, std::numeric_limits<double>::quiet_NaN());
  const Evaluation poisoned = evaluate(settings, input);
  CHECK(poisoned.loss == clean.loss);
  CHECK(poisoned.gradient.equal(clean.gradient));
  CHECK(poisoned.totals == clean.totals);
}

TEST_CASE("a loss that separates by token adds up over any cut, even one that leaves only masked tokens") {
  const LossSettings settings{.name = GENERATE("ppo", "value")};
  REQUIRE(losses().make(settings.name, settings)->separates_by_token());
  const LossInput input = verl_step("logprobs", "seq-mean-token-mean").input;
  const Evaluation whole = evaluate(settings, input);

  const std::int64_t size = GENERATE(1, 5);
  double loss = 0.0;
  for (std::int64_t begin = 0; begin < input.outputs.numel(); begin += size) {
    const auto cut = [&](const at::Tensor& tensor) { return tensor.slice(0, begin, begin + size); };
    LossInput part{.outputs = cut(input.outputs), .weights = cut(input.weights)};
    for (const auto& [name, values] : input.columns) part.columns[name] = cut(values);
    const Evaluation result = evaluate(settings, part);
    CHECK(largest_difference(result.gradient, cut(whole.gradient)) < 1e-12);
    loss += result.loss;
  }
  CHECK_THAT(loss, WithinAbs(whole.loss, 1e-12));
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

TEST_CASE("PPO ignores only responses without a weighted advantage") {
  const auto ppo = losses().make("ppo", {});
  CHECK(ppo->ignores({.weights = {1, 0}, .columns = {{column::advantages, {0, 5}}}}));
  CHECK_FALSE(ppo->ignores({.weights = {1, 1}, .columns = {{column::advantages, {0, 1e-20F}}}}));
  CHECK_FALSE(losses().make("value", {})->ignores({.weights = {1}, .columns = {{column::advantages, {0}}}}));
}

TEST_CASE("a missing column is named") {
  const LossInput input{
      .outputs = doubles({0}), .weights = doubles({1}), .columns = {{column::advantages, doubles({1})}}};
  CHECK_THROWS_WITH(evaluate({}, input), Catch::Matchers::ContainsSubstring("sampler_logprobs"));
}

}  // namespace
}  // namespace troupe
