#include "engines/algorithms/advantage.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_vector.hpp>

#include <limits>
#include <set>

#include "engines/algorithms/reward_shaping.h"
#include "tests/engines/algorithms/verl_vectors.h"

namespace troupe {
namespace {

using Catch::Matchers::WithinAbs;
using testing::flattened;
using testing::verl_cases;
using testing::verl_input;

template <class Number>
auto close_to(const std::vector<Number>& expected) {
  return Catch::Matchers::Approx(expected).epsilon(0).margin(1e-6);
}

void estimate(const AdvantageSettings& settings, std::span<Trajectory> group) {
  advantage_estimators().make(settings.name, settings)->estimate(group);
}

std::vector<Trajectory> verl_batch() {
  std::vector<Trajectory> batch;
  batch.reserve(verl_input("mask").size());
  for (std::size_t row = 0; row < verl_input("mask").size(); ++row) {
    batch.push_back({.mask = verl_input("mask")[row],
                     .rewards = verl_input("token_rewards")[row],
                     .values = verl_input("values")[row]});
  }
  return batch;
}

std::vector<double> joined(const std::vector<Trajectory>& batch, std::vector<float> Trajectory::* member) {
  std::vector<double> values;
  for (const Trajectory& entry : batch) values.insert(values.end(), (entry.*member).begin(), (entry.*member).end());
  return values;
}

TEST_CASE("every estimator matches verl") {
  REQUIRE(verl_input("group") == nlohmann::json{0, 0, 0, 1, 1, 1});
  std::set<std::string> matched;
  for (const nlohmann::json& entry : verl_cases(testing::VerlCases::of_estimators)) {
    const AdvantageSettings settings{
        .name = entry.at("function"), .gamma = entry.value("gamma", 1.0), .lambda = entry.value("lam", 1.0)};
    INFO(settings.name);
    std::vector<Trajectory> batch = verl_batch();
    estimate(settings, std::span(batch).first(3));
    estimate(settings, std::span(batch).last(3));
    const auto estimator = advantage_estimators().make(settings.name, settings);
    if (estimator->whitens_by_default()) whiten_advantages(batch);

    const char* advantages = entry.contains("advantages") ? "advantages" : "whitened_advantages";
    CHECK_THAT(joined(batch, &Trajectory::advantages), close_to(flattened(entry.at(advantages))));
    if (entry.contains("returns")) {
      CHECK_THAT(joined(batch, &Trajectory::returns), close_to(flattened(entry.at("returns"))));
    }
    matched.insert(settings.name);
  }
  matched.insert("command");  // Its formula is the user's.
  CHECK(matched.size() == advantage_estimators().names().size());
}

TEST_CASE("GAE equals the sums worked by hand for lengths 1 to 3") {
  std::vector<Trajectory> group{{.mask = {1}, .rewards = {1}, .values = {0.25}},
                                {.mask = {1, 1}, .rewards = {0, 1}, .values = {0.5, 0.25}},
                                {.mask = {1, 1, 1}, .rewards = {0, 0, 1}, .values = {1, 0.5, 0.25}}};
  estimate({.name = "gae", .gamma = 0.5, .lambda = 0.5}, group);
  CHECK(group[0].advantages == std::vector<float>{0.75});
  CHECK(group[1].advantages == std::vector<float>{-0.1875, 0.75});
  CHECK(group[2].advantages == std::vector<float>{-0.796875, -0.1875, 0.75});
  CHECK(group[2].returns == std::vector<float>{0.203125, 0.3125, 1});
}

TEST_CASE("equal rewards give exactly zero advantage") {
  const float reward = GENERATE(0.35F, 0.1F, -7.3F, 1.0e8F);
  std::vector<Trajectory> group;
  for (std::size_t length = 1; length <= 7; ++length) {
    group.push_back({.mask = std::vector<std::uint8_t>(length, 1), .rewards = std::vector<float>(length)});
    group.back().rewards.back() = reward;
  }
  estimate({.name = GENERATE("grpo", "dr_grpo", "rloo")}, group);
  whiten_advantages(group);
  CHECK(joined(group, &Trajectory::advantages) == std::vector<double>(28, 0.0));
}

TEST_CASE("NaN in masked slots changes no advantage") {
  const AdvantageSettings settings{.name = GENERATE("gae", "grpo", "dr_grpo", "rloo", "reinforce_pp")};
  std::vector<Trajectory> clean = verl_batch();
  std::vector<Trajectory> poisoned = clean;
  for (Trajectory& entry : poisoned) {
    for (std::size_t t = 0; t < entry.mask.size(); ++t) {
      if (entry.mask[t] == 0) entry.rewards[t] = entry.values[t] = std::numeric_limits<float>::quiet_NaN();
    }
  }
  for (std::vector<Trajectory>* batch : {&clean, &poisoned}) {
    estimate(settings, *batch);
    whiten_advantages(*batch);
  }
  CHECK(joined(poisoned, &Trajectory::advantages) == joined(clean, &Trajectory::advantages));
}

TEST_CASE("whitening a single token gives zero") {
  std::vector<Trajectory> batch{{.mask = {1, 0}, .advantages = {3, 0}}};
  whiten_advantages(batch);
  CHECK(batch[0].advantages == std::vector<float>{0, 0});
}

TEST_CASE("explained variance covers unmasked tokens") {
  const auto explained = [](const std::vector<float>& values, const std::vector<float>& returns) {
    const std::vector<Trajectory> batch{{.mask = {1, 1, 0}, .values = values, .returns = returns}};
    return explained_variance(batch);
  };
  CHECK(explained({0, 1, 9}, {0, 1, 0}) == 1.0);
  CHECK(explained({0.5, 0.5, 9}, {0, 1, 0}) == 0.0);
  CHECK_THAT(explained({0.25, 0.75, 9}, {0, 1, 0}), WithinAbs(0.75, 1e-12));
  CHECK(explained({0, 1, 9}, {1, 1, 0}) == 0.0);
}

TEST_CASE("estimators say what they need") {
  for (const std::string& name : advantage_estimators().names()) {
    INFO(name);
    const auto estimator = advantage_estimators().make(name, {});
    const bool discounts = name == "gae" || name == "reinforce_pp";
    CHECK(estimator->needs_values() == (name == "gae"));
    CHECK(estimator->whitens_by_default() == discounts);
    CHECK(estimator->min_group_size() == (discounts ? 1 : 2));
  }
}

TEST_CASE("what a masked token earned goes to the nearest unmasked one before it") {
  const std::vector<float> earned{1, 2, 4, 8, 16, 32};
  CHECK(rewards_on_unmasked(earned, std::vector<std::uint8_t>{0, 1, 0, 1, 1, 0}) ==
        std::vector<float>{0, 7, 0, 8, 48, 0});
  CHECK(rewards_on_unmasked(earned, std::vector<std::uint8_t>(6, 1)) == earned);
  CHECK(rewards_on_unmasked(earned, std::vector<std::uint8_t>(6, 0)) == std::vector<float>(6));
}

TEST_CASE("the overlong penalty rises evenly over the last tokens") {
  CHECK(overlong_penalty(1, 20, 4, 2.0) == 0.0);
  CHECK(overlong_penalty(16, 20, 4, 2.0) == 0.0);
  CHECK(overlong_penalty(17, 20, 4, 2.0) == 0.5);
  CHECK(overlong_penalty(20, 20, 4, 2.0) == 2.0);
  CHECK(overlong_penalty(20, 20, 0, 2.0) == 0.0);
}

}  // namespace
}  // namespace troupe
