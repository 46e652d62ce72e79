#include "engines/data/built_in_tasks.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "engines/data/json_text.h"
#include "engines/support/error.h"
#include "engines/support/random.h"

namespace troupe {
namespace {

struct Problem {
  std::string prompt;
  std::string label;
};

enum class Split : std::uint8_t { train, eval };

/// Only ten prompts exist, so both splits hold them all.
std::vector<Problem> successor(Split /*split*/) {
  std::vector<Problem> rows(10);
  for (std::size_t digit = 0; digit < rows.size(); ++digit) {
    rows[digit] = {.prompt = std::to_string(digit), .label = std::to_string((digit + 1) % rows.size())};
  }
  return rows;
}

/// No set of three numbers comes twice, in any order or split. The prompt ends in a space so that a digit comes next.
std::vector<Problem> largest(Split split) {
  constexpr std::size_t eval_rows = 200;
  constexpr std::size_t train_rows = 4000;
  std::vector<Problem> rows;
  std::set<std::set<std::uint64_t>> seen;
  for (std::uint64_t draw = 0; rows.size() < eval_rows + train_rows; ++draw) {
    std::array<std::uint64_t, 3> numbers{};
    for (std::uint64_t place = 0; place < numbers.size(); ++place)
      numbers[place] = 10 + (random_bits({draw, place}) % 90);
    const std::set distinct(numbers.begin(), numbers.end());
    if (distinct.size() < numbers.size() || !seen.insert(distinct).second) continue;
    rows.push_back({.prompt = fmt::format("The largest of {}, {}, {} is ", numbers[0], numbers[1], numbers[2]),
                    .label = std::to_string(std::ranges::max(numbers))});
  }
  const auto boundary = rows.begin() + eval_rows;
  return split == Split::eval ? std::vector(rows.begin(), boundary) : std::vector(boundary, rows.end());
}

/// Each answer is one digit, which is easy to copy from a calculator and hard to work out. No number starts two
/// prompts.
std::vector<Problem> difference(Split split) {
  constexpr std::uint64_t held_out_every = 45;
  std::vector<Problem> rows;
  for (std::uint64_t number = 1000; number < 10000; ++number) {
    if ((number % held_out_every == 0) != (split == Split::eval)) continue;
    const std::uint64_t answer = random_bits({number}) % 10;
    rows.push_back({.prompt = fmt::format("{}-{} ", number, number - answer), .label = std::to_string(answer)});
  }
  return rows;
}

}  // namespace

void read_built_in_task(const std::string& source, const DataSettings& settings, const RowVisitor& visit) {
  const std::map<std::string, std::vector<Problem> (*)(Split)> tasks{
      {"difference", difference}, {"largest", largest}, {"successor", successor}};

  constexpr std::string_view eval_suffix = ":eval";
  std::string name = source.substr(built_in_prefix.size());
  const Split split = name.ends_with(eval_suffix) ? Split::eval : Split::train;
  if (split == Split::eval) name.resize(name.size() - eval_suffix.size());

  const auto task = tasks.find(name);
  if (task == tasks.end()) {
    std::string message = "no such task; write builtin:NAME or builtin:NAME:eval, and choose NAME from:";
    for (const auto& [known, generate] : tasks) message += " " + known;
    throw InputError(message);
  }
  std::size_t line = 0;
  for (const Problem& row : task->second(split)) {
    std::string json = "{";
    append_json_string(json, settings.prompt_key);
    append_json_string(json += ':', row.prompt);
    append_json_string(json += ',', settings.label_key);
    append_json_string(json += ':', row.label);
    visit({.line = ++line, .json = json + '}'});
  }
}

}  // namespace troupe
