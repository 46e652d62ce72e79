#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "engines/rewards/reward.h"

namespace troupe {
namespace {

using Catch::Matchers::ContainsSubstring;
using Outcomes = std::vector<std::pair<double, std::string>>;

std::shared_ptr<Reward> make(const RewardSettings& settings) {
  return rewards().make(settings.kind, settings);
}

Outcomes outcomes(const RewardSettings& settings, const std::string& label, const std::vector<std::string>& responses) {
  Outcomes result;
  for (const Score& score : make(settings)->score({.label = label, .responses = responses})) {
    result.emplace_back(score.reward, verdict_name(score.verdict));
  }
  return result;
}

TEST_CASE("exact compares trimmed text") {
  CHECK(outcomes({.kind = "exact"}, "Paris ", {"\n Paris", "paris", "Paris.", " "}) ==
        Outcomes{{1, "correct"}, {0, "wrong"}, {0, "wrong"}, {0, "no_answer"}});
  CHECK(outcomes({.kind = "exact"}, " ", {""}) == Outcomes{{0, "unreadable_label"}});
}

TEST_CASE("regex compares its capture with the label") {
  const RewardSettings settings{.kind = "regex", .pattern = R"(<a>(.*?)</a>|Answer: (\w))"};
  CHECK(make(settings)->needs_label());
  CHECK(outcomes(settings, "B", {"<a> B </a>", "Answer: B", "<a>C</a><a>B</a>", "B"}) ==
        Outcomes{{1, "correct"}, {1, "correct"}, {0, "wrong"}, {0, "no_answer"}});
}

TEST_CASE("regex without a group needs no label") {
  const RewardSettings settings{.kind = "regex", .pattern = "^(?:yes|no)$"};
  CHECK_FALSE(make(settings)->needs_label());
  CHECK(outcomes(settings, "", {"yes", "maybe"}) == Outcomes{{1, "correct"}, {0, "wrong"}});
}

TEST_CASE("a pattern that backtracks without end fails on that response alone") {
  CHECK(outcomes({.kind = "regex", .pattern = "^(?:a|aa)+$"}, "", {std::string(200, 'a') + "!", "aa"}) ==
        Outcomes{{0, "grader_error"}, {1, "correct"}});
}

TEST_CASE("length counts characters, not bytes") {
  CHECK_FALSE(make({.kind = "length"})->needs_label());
  CHECK(outcomes({.kind = "length", .target = 4}, "", {"日本語é", "", "123456"}) ==
        Outcomes{{0, "scored"}, {-1, "scored"}, {-0.5, "scored"}});
}

TEST_CASE("unusable reward settings are refused") {
  CHECK_THROWS_WITH(make({.kind = "regex"}), ContainsSubstring("reward.pattern"));
  CHECK_THROWS_AS(make({.kind = "regex", .pattern = "(open"}), InputError);
  CHECK_THROWS_WITH(make({.kind = "length", .target = 0}), ContainsSubstring("reward.target"));
}

}  // namespace
}  // namespace troupe
