#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <nlohmann/json.hpp>

#include <cmath>
#include <fstream>
#include <future>

#include "engines/rewards/reward.h"
#include "engines/support/random.h"
#include "tests/helpers/locations.h"

namespace troupe {
namespace {

Score grade(const std::string& response, const std::string& label, AnswerPlace place = AnswerPlace::marked,
            const std::string& prompt = "") {
  const auto reward = rewards().make("math", {.answer = place});
  return reward->score({.prompt = prompt, .label = label, .responses = {response}}).at(0);
}

bool same(const std::string& answer, const std::string& label) {
  return grade("#### " + answer, label).reward == 1.0;
}

std::string repeated(const std::string& text, int times) {
  std::string result;
  for (int i = 0; i < times; ++i) result += text;
  return result;
}

// The cases are model-written and model-labelled.
TEST_CASE("math agrees with every case of the case file") {
  std::ifstream file(testing::source_dir() / "tests/engines/rewards/math_cases.jsonl");
  int cases = 0;
  for (std::string line; std::getline(file, line); ++cases) {
    INFO(line);
    const auto entry = nlohmann::json::parse(line);
    const std::string label = entry["label"].is_string() ? entry["label"].get<std::string>() : entry["label"].dump();
    const Score score = grade(entry["response"], label);
    CHECK(score.error.empty());
    CHECK(score.reward == (entry["correct"] == true ? 1.0 : 0.0));
  }
  CHECK(cases == 94);
}

// Each line is two answers, around == or =/=. Model-written and model-labelled too.
TEST_CASE("each kind of notation is compared by its meaning, whichever side is the label") {
  std::ifstream file(testing::source_dir() / "tests/engines/rewards/math_pairs.txt");
  int pairs = 0;
  for (std::string line; std::getline(file, line);) {
    if (line.empty() || line.starts_with('#')) continue;
    INFO(line);
    const bool equal = line.find(" == ") != std::string::npos;
    const std::size_t middle = line.find(equal ? " == " : " =/= ");
    const std::string left = line.substr(0, middle);
    const std::string right = line.substr(middle + (equal ? 4 : 5));
    const Verdict expected = equal ? Verdict::correct : Verdict::wrong;
    CHECK(grade("#### " + left, right).verdict == expected);
    CHECK(grade("#### " + right, left).verdict == expected);
    ++pairs;
  }
  CHECK(pairs > 150);
}

/// A random expression in x, and its value at x = 1.7.
std::pair<std::string, double> random_expression(std::uint64_t seed, int depth) {
  const std::uint64_t choice = random_bits({seed, 0});
  if (depth == 0 && choice % 5 == 0) return {"x", 1.7};
  if (depth == 0) return {std::to_string(1 + (choice / 5 % 4)), static_cast<double>(1 + (choice / 5 % 4))};
  const auto [a, first] = random_expression(random_bits({seed, 1}), depth - 1);
  const auto [b, second] = random_expression(random_bits({seed, 2}), depth - 1);
  switch (choice % 6) {
    case 0:
      return {"(" + a + "+" + b + ")", first + second};
    case 1:
      return {"(" + a + "-" + b + ")", first - second};
    case 2:
      return {"(" + a + "\\cdot " + b + ")", first * second};
    case 3:
      return {"\\frac{" + a + "}{" + b + "}", first / second};
    case 4:
      return {"\\sqrt{" + a + "}", std::sqrt(first)};
    default:
      return {"{" + a + "}^{" + b + "}", std::pow(first, second)};
  }
}

TEST_CASE("random expressions match only if their values agree, and obey identities") {
  std::vector<std::pair<std::string, double>> expressions;
  for (std::uint64_t seed = 0; expressions.size() < 150; ++seed) {
    auto expression = random_expression(seed, 2);
    if (std::isfinite(expression.second) && same(expression.first, expression.first)) expressions.push_back(expression);
  }
  for (const auto& [a, first] : expressions) {
    CAPTURE(a);
    // NOLINTNEXTLINE(performance-inefficient-string-concatenation): it reads as the formula.
    CHECK(same("(" + a + "+1)^2", "{" + a + "}^2+2\\cdot " + a + "+1"));
    for (const auto& [b, second] : expressions) {
      if (std::abs(first - second) > 1e-9 * (1 + std::abs(first)) && same(a, b)) FAIL_CHECK("matches " + b);
    }
  }
}

TEST_CASE("text of any kind gets a verdict") {
  const std::vector<std::string> pieces{"(",
                                        ")",
                                        "[",
                                        "]",
                                        "{",
                                        "}",
                                        "\\{",
                                        "\\}",
                                        ",",
                                        "=",
                                        "<",
                                        "\\ge ",
                                        "x",
                                        "i",
                                        "e",
                                        "0",
                                        "12",
                                        ".5",
                                        "-",
                                        "^",
                                        "_",
                                        "!",
                                        "|",
                                        "/",
                                        "\\frac",
                                        "\\sqrt",
                                        "\\pm ",
                                        "\\log",
                                        "\\text{",
                                        " or ",
                                        "\\cup ",
                                        "\\approx",
                                        "'",
                                        "A",
                                        ":",
                                        "\\lfloor",
                                        "\\rfloor",
                                        "\\angle",
                                        "\\vec",
                                        "\\begin{array}{",
                                        "\\end{array}",
                                        "\\boxed",
                                        "%",
                                        " cm",
                                        "\\overline",
                                        "\\begin{pmatrix}",
                                        "\\end{pmatrix}",
                                        "\\",
                                        "\xff",
                                        "1e"};
  for (std::uint64_t trial = 0; trial < 20'000; ++trial) {
    std::string text;
    for (std::uint64_t i = 0; i <= trial % 7; ++i) text += pieces[random_bits({trial, i}) % pieces.size()];
    if (same(text, "31337") || same("31337", text)) FAIL_CHECK(text);
  }
}

TEST_CASE("strict takes the first number after ####, and compares it as text") {
  const auto verdict = [](const std::string& response) {
    return grade(response, "So.\n#### 1,200", AnswerPlace::strict).verdict;
  };
  CHECK(verdict("#### Step 1\n#### 1200 apples\n#### 5") == Verdict::correct);
  CHECK(verdict("<think>#### 1,200") == Verdict::correct);
  CHECK(verdict("#### 5\n#### 1200") == Verdict::wrong);
  CHECK(verdict("#### 1200.") == Verdict::wrong);
  CHECK(verdict("####1200 #### $1200 \\boxed{1200}") == Verdict::no_answer);
  CHECK(grade("#### 1", "1/2", AnswerPlace::strict).verdict == Verdict::unreadable_label);
}

TEST_CASE("equal values match in the usual notations") {
  const auto [left, right] = GENERATE(table<std::string, std::string>({
      {"$1,234.50.", "1234.5"},
      {"-$5", "\\$-5"},
      {"**72**.", "72"},
      {"\\( \\frac{-3}{4} \\)", "-.75"},
      {"-1\\frac12", "-3/2"},
      {"10,\\!000", "10 000"},
      {"1E-7", "10^-7"},
      {"-0", "0.0"},
      {"007", "7"},
      {"(-2)^3", "-2^3"},
      {"50%", "0.5"},
      {"50", "50\\%"},
      {"2 \\text{ million dollars}", "2e+6"},
      {"10^{900}", "1" + std::string(900, '0')},
  }));
  CAPTURE(left, right);
  CHECK(same(left, right));
  CHECK(same(right, left));
}

TEST_CASE("near misses never match") {
  const auto [answer, label] = GENERATE(table<std::string, std::string>({
      {"9007199254740992", "9007199254740993"},
      {"0.3333333333333333333333", "1/3"},
      {"1e-400", "0"},
      {"1,5", "15"},
      {"0,125", "125"},
      {"1234,567", "1234567"},
      {"1 2", "12"},
      {"2**3", "23"},
      {"2e", "2"},
      {"0/0", "0"},
      {"4^{1/2}", "1"},
      {"-2^2", "4"},
      {"35%", "0.35%"},
      {"35%", "3500"},
      {"3 \\text{ million}", "3"},
      {"3 or 4", "3"},
      {"5 \\text{ is incorrect}", "5"},
      {"10_2", "10"},
      {"5 \\approx 7", "5"},
      {"5 (\\approx 7)", "5"},
      {"\\frac13 \\approx 0.75", "1/3"},
      {"\\frac13 \\approx 0.34", "1/3"},
      {"\\frac13 \\approx -0.33", "1/3"},
      {"\\frac13 \\approx 0.33 \\approx 9", "1/3"},
      {"x \\approx 5 \\approx 7", "5"},
      {"\\frac13 = 0.5\\ldots", "1/3"},
      {"\\sqrt2 \\approx 100", "\\sqrt2"},
      {"2\\pi \\approx 7.5", "2\\pi"},
      {"(B) 12, maybe 13", "B"},
      {"A) 12 B 13 C 14", "A"},
      {"5 incorrect", "5"},
  }));
  CAPTURE(answer, label);
  CHECK(grade("#### " + answer, label).verdict == Verdict::wrong);
}

TEST_CASE("arithmetic on large integers agrees with native arithmetic") {
  for (std::uint64_t trial = 0; trial < 300; ++trial) {
    const std::uint64_t a = random_bits({trial, 0}) >> (32 + (trial % 30));
    const std::uint64_t b = (random_bits({trial, 1}) >> 33U) + 1;
    const std::string product = std::to_string(a) + "*" + std::to_string(b);
    const std::string mixed = std::to_string(a) + "\\frac{999999999}{" + std::to_string(b) + "}";
    CAPTURE(a, b);
    CHECK(same(product, std::to_string(a * b)));
    CHECK_FALSE(same(product, std::to_string((a * b) + 1)));
    CHECK(same(mixed, std::to_string((a * b) + 999999999) + "/" + std::to_string(b)));
  }
}

TEST_CASE("only the final answer counts") {
  CHECK(grade("No idea.", "5", AnswerPlace::marked, "Is it \\boxed{5}?").verdict == Verdict::no_answer);
  CHECK(grade("\\boxed{5} or \\boxed{}", "5").verdict == Verdict::no_answer);
  CHECK(grade("\\boxed{5} or \\boxed{5", "5").verdict == Verdict::no_answer);
  CHECK(grade("$\\boxed 5$", "5").verdict == Verdict::correct);
  CHECK(grade("####\n5\nNext question: 6", "5").answer == "5");

  const AnswerPlace place = GENERATE(AnswerPlace::marked, AnswerPlace::last_number);
  CHECK(grade("<think>\\boxed{5}", "5", place).verdict == Verdict::no_answer);
  CHECK(grade("<think>\\boxed{5}</think>", "5", place).verdict == Verdict::no_answer);
  CHECK(grade("</think>\\boxed{5}<think>", "5", place).verdict == Verdict::no_answer);
  CHECK(grade("\\boxed{5}", "5", place, "assistant\n<think>\n").verdict == Verdict::no_answer);
  CHECK(grade("</think>\\boxed{5}", "5", place, "assistant\n<think>\n").verdict == Verdict::correct);
  CHECK(grade("\\boxed{5}", "5", place, "assistant\n<think>\n\n</think>\n\n").verdict == Verdict::correct);
}

TEST_CASE("a think block may be open before the end of the prompt, but not in an instruction") {
  const auto verdict = [](const char* prompt) { return grade("\\boxed{5}", "5", AnswerPlace::marked, prompt).verdict; };
  CHECK(verdict("<|im_start|>assistant\n<think>\nOkay,") == Verdict::no_answer);
  CHECK(verdict("Reason in <think> tags. What is 2+3?") == Verdict::correct);
  CHECK(verdict("<|system|>\n<think> first.<|user|>2+3?<|assistant|>") == Verdict::correct);
}

TEST_CASE("boxes side by side are one list, in a label and in a response") {
  const std::string roots = R"(They are $\boxed{2}$, $\boxed{3}$, and $\boxed{5}$.)";
  CHECK(grade("\\boxed{5, 3, 2}", roots).verdict == Verdict::correct);
  CHECK(grade("\\boxed{5}", roots).verdict == Verdict::wrong);
  CHECK(grade(roots, "2, 3, 5").verdict == Verdict::correct);
  CHECK(grade(R"(\boxed{4} \text{ or } \boxed{5})", "5").verdict == Verdict::wrong);
  CHECK(grade(R"(\boxed{0.5} or \boxed{\frac12})", "1/2").verdict == Verdict::correct);
  CHECK(grade("\\boxed{2, 1}", R"($x = \boxed{1}$ and $y = \boxed{2}$)").verdict == Verdict::wrong);
  CHECK(grade("\\boxed{5}", R"(It is \boxed{5}. A second way gives \boxed{5.0}.)").verdict == Verdict::correct);
  CHECK(grade("\\boxed{5}", R"(The width is \boxed{2}. So the area is \boxed{5}.)").verdict ==
        Verdict::unreadable_label);
}

TEST_CASE("a label that no real answer would match is refused") {
  for (const char* label :
       {R"(["72"])", "['72', '73']", R"({"answer": 72})", "'72'", "[]", "nan", "?", "x =", "(72", "about 72",
        "\\text{There are } 72", "Answer 72", "72\\", "2\theta", "<think>So.</think>72"}) {
    CAPTURE(label);
    CHECK(grade("#### 72", label).verdict == Verdict::unreadable_label);
  }
}

TEST_CASE("last_number falls back to the last number") {
  const auto [response, answer] = GENERATE(table<std::string, std::string>({
      {"Of 3 and 12, it is 12.", "12"},
      {"It costs $1,250.75 in all", "1,250.75"},
      {"It fell to -4.", "-4"},
      {"pages 3-5", "5"},
      {"1,2,3", "3"},
      {"about .5", ".5"},
      {"Hmm...5", "5"},
      {"so 3/4 of it", "3/4"},
      {"so $-\\frac{3}{4}$", "-\\frac{3}{4}"},
      {"up 20%", "20%"},
      {"\\boxed{7} after 9 tries", "7"},
      {"48 + 24\n#### She sold 72 clips in total.", "72"},
      {"#### The final answer is 1800", "1800"},
      {"#### Answer\nOf 3 and 8, it is 8.", "8"},
      {"#### Step 2: add them\nThat makes 9.", "9"},
      {"Day 3 of the week.\n#### Tuesday", "Tuesday"},
  }));
  const Score score = grade(response, answer, AnswerPlace::last_number);
  CHECK(score.answer == answer);
  CHECK(score.verdict == Verdict::correct);
}

TEST_CASE("last_number gives a wrong marked number no second try") {
  const std::string marked = GENERATE("#### 5", "#### 5 dollars", "#### x + 5", "\\boxed{\\text{none}}");
  CHECK(grade(marked + "\nOr is it 6?", "6", AnswerPlace::last_number).verdict == Verdict::wrong);
  CHECK(grade("#### She has 6 of them.", "6", AnswerPlace::marked).verdict == Verdict::wrong);
}

TEST_CASE("wrong, no answer, unreadable label and grader error are told apart") {
  const auto verdict = [](const std::string& response, const std::string& label) {
    return std::string(verdict_name(grade(response, label, AnswerPlace::last_number).verdict));
  };
  CHECK(verdict("72", "9 boxes of 8 make <<9*8=72>>72.\n#### 72") == "correct");
  CHECK(verdict("71", "72") == "wrong");
  CHECK(verdict("Many.", "72") == "no_answer");
  for (const char* label : {" ", "1/0", "\\frac{1}{2", "\frac{1}{2}", "She has 72 of them.", "So 72.\n####"}) {
    CHECK(verdict("72", label) == "unreadable_label");
  }
  CHECK(verdict("#### (a+b+c+d)^{30}", "72") == "grader_error");
  CHECK(verdict("\xff 72", "72") == "grader_error");
}

TEST_CASE("the work on an answer is bounded") {
  const std::vector<std::string> responses{
      "\\boxed{9^{9^{9^{9}}}}",
      "\\boxed{1e999999999}",
      "\\boxed{1000000000!}",
      "\\boxed{" + repeated("(", 900) + "2" + repeated(")", 900) + "}",
      "\\boxed{" + repeated("{", 100'000) + "2" + repeated("}", 100'000) + "}",
      "\\boxed{" + repeated("0*9^{2000}*", 170) + "3}",
      repeated("\\boxed{", 100'000),
      "\\boxed{" + repeated("9^", 3000) + "9}",
      "\\boxed{" + repeated("\\sqrt", 1500) + "3}",
      "\\boxed{" + repeated("\\{(\\pm1,", 60) + "3" + repeated(")\\}", 60) + "}",
      "\\boxed{" + repeated("(9^{2000}+1)^{1/3}+", 300) + "2}",
      repeated("9", 1'000'000),
      "1" + repeated(",000", 250'000),
  };
  auto scores = std::async(std::launch::async, [&] {
    return rewards().make("math", {.answer = AnswerPlace::last_number})->score({.label = "2", .responses = responses});
  });
  REQUIRE(scores.wait_for(std::chrono::minutes(1)) == std::future_status::ready);
  for (const Score& score : scores.get()) CHECK(score.reward == 0.0);
}

}  // namespace
}  // namespace troupe
