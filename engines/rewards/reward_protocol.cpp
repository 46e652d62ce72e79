#include "engines/rewards/reward_protocol.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <cmath>

#include "engines/rewards/reward.h"
#include "engines/scripts/json_lines_child.h"
#include "engines/text/unicode/utf8.h"

namespace troupe {
namespace {

using Json = nlohmann::ordered_json;

std::string as_text(const Json& value) {
  return mask_secrets(value.is_string() ? value.get<std::string>() : value.dump());
}

[[noreturn]] void refuse(const Json& value, const char* expected) {
  const std::string shown = repair_utf8(mask_secrets(value.dump()).substr(0, 200));
  throw GraderError(fmt::format("replied {} in place of {}", shown, expected));
}

void refuse_other_keys(const Json& object, std::initializer_list<std::string_view> known) {
  if (const auto unknown = unknown_key(object, known)) throw GraderError("replied with " + *unknown);
}

double read_number(const Json& value) {
  if (value.is_boolean()) return value.get<bool>() ? 1.0 : 0.0;
  if (!value.is_number() || !std::isfinite(value.get<double>())) refuse(value, "a finite number");
  return value.get<double>();
}

Verdict read_verdict(const Json& value) {
  for (const Verdict verdict :
       {Verdict::scored, Verdict::correct, Verdict::wrong, Verdict::no_answer, Verdict::unreadable_label}) {
    if (value == verdict_name(verdict)) return verdict;
  }
  refuse(value, "a verdict: scored, correct, wrong, no_answer or unreadable_label");
}

/// Null where it is missing.
const Json& member(const Json& object, const char* name) {
  static const Json null;
  const auto found = object.find(name);
  return found == object.end() ? null : *found;
}

const Json& object_member(const Json& object, const char* name, const char* expected) {
  const Json& value = member(object, name);
  if (!value.is_null() && !value.is_object()) refuse(value, expected);
  return value;
}

void throw_if_failed(const Json& object) {
  const Json& error = member(object, "error");
  if (error.is_null()) return;
  throw GraderError(as_text(error), member(object, "outage") == true ? Setback::outage : Setback::error);
}

Score read_score(const Json& entry) {
  throw_if_failed(entry);
  if (entry.is_object() && !entry.contains("reward")) refuse(entry, R"(a score with "reward")");
  refuse_other_keys(entry, {"reward", "verdict", "answer", "metrics", "texts", "error", "outage"});
  const Json& reward = entry.is_object() ? entry.at("reward") : entry;
  Score score{.reward = reward.is_null() ? 0.0 : read_number(reward), .abstains = reward.is_null()};
  if (reward.is_boolean()) score.verdict = reward.get<bool>() ? Verdict::correct : Verdict::wrong;
  if (const Json& verdict = member(entry, "verdict"); !verdict.is_null()) score.verdict = read_verdict(verdict);
  if (score.abstains) score.verdict = Verdict::abstained;
  if (const Json& answer = member(entry, "answer"); !answer.is_null()) score.answer = as_text(answer);
  for (const auto& [name, value] : object_member(entry, "metrics", "an object of metrics").items()) {
    if (!value.is_null()) score.metrics[mask_secrets(name)] = read_number(value);
  }
  for (const auto& [name, value] : object_member(entry, "texts", "an object of texts").items()) {
    if (!value.is_string()) refuse(value, "a text");
    score.texts[mask_secrets(name)] = as_text(value);
  }
  return score;
}

}  // namespace

Json request_json(const ScoreRequest& request) {
  const Json message{{"role", "user"}, {"content", request.prompt}};
  Json finishes = Json::array();
  Json ids = Json::array();
  for (std::size_t i = 0; i < request.responses.size(); ++i) {
    finishes.push_back(i < request.finishes.size() && request.finishes[i] == Finish::length ? "length" : "stop");
    ids.push_back(i < request.response_ids.size() ? Json(request.response_ids[i]) : Json::array());
  }
  return {{"prompt", request.prompt},
          {"messages", request.messages.empty() ? Json::array({message}) : Json::parse(request.messages)},
          {"label", request.label},
          {"columns", request.columns.empty() ? Json::object() : Json::parse(request.columns)},
          {"responses", request.responses},
          {"finish", finishes},
          {"prompt_ids", request.prompt_ids},
          {"response_ids", ids},
          {"step", request.step},
          {"evaluation", request.evaluation},
          {"original", request.original.empty() ? Json{{"prompt", request.prompt}} : Json::parse(request.original)},
          {"special_tokens", request.special_tokens}};
}

GraderReply read_reply(const Json& reply, std::size_t responses) {
  throw_if_failed(reply);
  const Json& entries = member(reply, "scores");
  if (!entries.is_array()) refuse(reply, R"({"scores": [...]})");
  refuse_other_keys(reply, {"scores", "error", "outage"});
  if (entries.size() != responses) {
    throw GraderError(fmt::format("replied with {} scores for {} responses", entries.size(), responses));
  }
  GraderReply read;
  for (const Json& entry : entries) {
    try {
      read.scores.push_back(read_score(entry));
    } catch (const GraderError& error) {
      read.scores.push_back({.verdict = Verdict::grader_error, .error = error.what()});
      read.has_outage = read.has_outage || error.kind == Setback::outage;
    }
  }
  return read;
}

}  // namespace troupe
