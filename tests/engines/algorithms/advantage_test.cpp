#include "engines/algorithms/advantage.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_vector.hpp>

#include <limits>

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

TEST_CASE("GAE and whitening match verl") {
  REQUIRE(verl_cases("gae").size() == 2);
  for (const nlohmann::json& entry : verl_cases("gae")) {
    std::vector<Trajectory> batch = verl_batch();
    estimate({.name = "gae", .gamma = entry["gamma"], .lambda = entry["lam"]}, batch);
    whiten_advantages(batch);
    CHECK_THAT(joined(batch, &Trajectory::returns), close_to(flattened(entry["returns"])));
    CHECK_THAT(joined(batch, &Trajectory::advantages), close_to(flattened(entry["whitened_advantages"])));
  }
}

TEST_CASE("GRPO matches verl") {
  REQUIRE(verl_input("group") == nlohmann::json{0, 0, 0, 1, 1, 1});
  std::vector<Trajectory> batch = verl_batch();
  estimate({.name = "grpo"}, std::span(batch).first(3));
  estimate({.name = "grpo"}, std::span(batch).last(3));
  CHECK_THAT(joined(batch, &Trajectory::advantages), close_to(flattened(verl_cases("grpo").at(0)["advantages"])));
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
  estimate({.name = "grpo"}, group);
  whiten_advantages(group);
  CHECK(joined(group, &Trajectory::advantages) == std::vector<double>(28, 0.0));
}

TEST_CASE("NaN in masked slots changes no advantage") {
  const AdvantageSettings settings{.name = GENERATE("gae", "grpo")};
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
  const auto grpo = advantage_estimators().make("grpo", {});
  const auto gae = advantage_estimators().make("gae", {});
  CHECK((grpo->min_group_size() == 2 && !grpo->needs_values() && !grpo->whitens_by_default()));
  CHECK((gae->min_group_size() == 1 && gae->needs_values() && gae->whitens_by_default()));
}

}  // namespace
}  // namespace troupe
