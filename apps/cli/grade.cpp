#include <nlohmann/json.hpp>

#include <cmath>

#include "apps/cli/commands.h"
#include "apps/cli/json_input.h"
#include "apps/cli/subcommands.h"
#include "apps/console/terminal.h"
#include "engines/rewards/reward.h"

namespace troupe {
namespace {

using Json = nlohmann::ordered_json;

AnswerPlace answer_place(const Arguments& arguments) {
  const auto given = arguments.find("--answer");
  if (given == arguments.end() || given->second == "marked") return AnswerPlace::marked;
  if (given->second == "last_number") return AnswerPlace::last_number;
  if (given->second == "strict") return AnswerPlace::strict;
  throw InputError("--answer: got '" + given->second + "'; give marked, last_number or strict");
}

std::string text_at(const Json& row, const std::string& key) {
  const auto found = row.find(key);
  if (found == row.end()) throw InputError("has no key \"" + key + R"("; write {"response": ..., "label": ...})");
  if (!found->is_string()) throw InputError("\"" + key + "\" is not a string; put it in double quotes");
  return found->get<std::string>();
}

/// A null label becomes empty, so its row is counted as unreadable instead of being refused.
std::string label_of(const Json& row) {
  const auto label = row.find("label");
  if (label == row.end() || label->is_string() || label->is_structured()) return text_at(row, "label");
  if (label->is_number_float() && std::abs(label->get<double>()) >= 0x1.0p63) {
    throw InputError(R"("label" is too large for a JSON number to keep its digits; put it in double quotes)");
  }
  return label->is_null() ? "" : label->dump();
}

int grade(const Arguments& arguments) {
  const std::shared_ptr<Reward> reward = rewards().make("math", {.answer = answer_place(arguments)});
  const auto answer = [&](const Json& row) {
    const ScoreRequest request{.prompt = row.value("prompt", Json()).is_string() ? text_at(row, "prompt") : "",
                               .label = label_of(row),
                               .responses = {text_at(row, "response")}};
    const Score score = reward->score(request).front();
    Json result{{"correct", score.verdict == Verdict::correct},
                {"answer", score.answer.empty() ? Json() : Json(score.answer)},
                {"verdict", verdict_name(score.verdict)}};
    if (!score.error.empty()) result["error"] = score.error;
    print_result(result.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n');
  };
  JsonInput input;
  while (input.next(true, answer)) {
  }
  return exit_status::done;
}

}  // namespace

Subcommand grade_subcommand() {
  return {.name = "grade",
          .help = "Grade responses with the math reward",
          .footer = R"(Reads {"response", "label"} lines, and writes {"correct", "answer", "verdict"} for each.)",
          .parameters = {{.name = "--answer", .help = "As reward.answer: marked (the default), last_number or strict"}},
          .run = grade};
}

}  // namespace troupe
