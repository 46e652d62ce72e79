#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "engines/environments/environment.h"

namespace troupe {
namespace {

using Catch::Matchers::ContainsSubstring;

std::shared_ptr<Environment> calculator(const Options& options = {}) {
  return environments().make("calculator", {.options = options});
}

std::string result_of(const std::string& expression) {
  const auto tagged = calculator();
  CHECK(tagged->init({}).stop == std::vector<std::string>{"</calc>"});
  const EnvironmentStep step = tagged->step("<calc>1</calc> no, <calc>" + expression + "</calc>\n");
  CHECK_FALSE(step.done);
  return step.observations.at(0).content;
}

TEST_CASE("the calculator follows the usual precedence") {
  const std::map<std::string, std::string> cases = {
      {"1 + 2*3", "7"}, {"(1+2)*3", "9"}, {"8-3-2", "3"}, {"8/4/2", "1"},    {"2^3^2", "512"},
      {"-2^2", "-4"},   {"2^-1", "0.5"},  {"-0", "0"},    {"0.1+.2", "0.3"}, {"1234567*7654321", "9449772114007"}};
  for (const auto& [expression, value] : cases) CHECK(result_of(expression) == "<result>" + value + "</result>");
}

TEST_CASE("whatever the model writes, the calculator answers") {
  for (const std::string& text : {std::string(), std::string("1+"), std::string("(1"), std::string("1.2.3"),
                                  std::string("nan"), std::string("1 2"), std::string(100'000, '(')}) {
    CHECK_THAT(result_of(text), ContainsSubstring("error: write numbers"));
  }
  for (const char* text : {"1/0", "9^9^9", "(-1)^0.5"}) CHECK_THAT(result_of(text), ContainsSubstring("undefined"));
}

TEST_CASE("the equals sign works out the arithmetic before it, and any other turn is the last") {
  const auto pocket = calculator({{"style", "equals"}});
  pocket->init({.prompt = "It is 3. 12 - 5 "});
  CHECK(pocket->step("=").observations.at(0).content == "7");
  CHECK(pocket->step("2*4 =").observations.at(0).content == "8");
  const EnvironmentStep last = pocket->step("8");
  CHECK(last.done);
  CHECK(last.metrics.at("used_calculator") == 1.0);
  pocket->init({.prompt = "1+1"});
  CHECK(pocket->step("2").metrics.at("used_calculator") == 0.0);

  CHECK_THROWS_WITH(calculator({{"style", "abacus"}}), ContainsSubstring("tags or equals"));
  CHECK_THROWS_WITH(calculator({{"stlye", "tags"}}), ContainsSubstring("no option 'stlye'"));
}

}  // namespace
}  // namespace troupe
