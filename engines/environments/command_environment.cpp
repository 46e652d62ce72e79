#include "engines/environments/command_environment.h"

#include <nlohmann/json.hpp>

#include <stdexcept>

#include "engines/scripts/json_lines_child.h"

namespace troupe {
namespace {

using Json = nlohmann::ordered_json;

/// A field that is null counts as left out.
template <class T>
std::optional<T> field(const Json& reply, const char* name, const char* expected) {
  const auto found = reply.find(name);
  if (found == reply.end() || found->is_null()) return std::nullopt;
  try {
    return found->template get<T>();
  } catch (const Json::exception&) {
    throw std::invalid_argument(std::string("\"") + name + "\" that is not " + expected);
  }
}

template <class T>
T required(const Json& reply, const char* name, const char* expected) {
  if (std::optional<T> value = field<T>(reply, name, expected)) return std::move(*value);
  throw std::invalid_argument(std::string("no \"") + name + "\"");
}

void refuse_unknown(const Json& reply, std::initializer_list<std::string_view> known) {
  if (const auto unknown = unknown_key(reply, known)) throw std::invalid_argument(*unknown);
}

Opening read_opening(const Json& reply) {
  refuse_unknown(reply, {"messages", "stop", "tools", "error"});
  const auto messages = field<Json::array_t>(reply, "messages", "a list of messages");
  const auto tools = field<Json::array_t>(reply, "tools", "a list of tools");
  return {.messages = messages ? Json(*messages).dump() : "",
          .stop = field<std::vector<std::string>>(reply, "stop", "a list of texts").value_or(Opening().stop),
          .tools = tools && !tools->empty() ? Json(*tools).dump() : ""};
}

EnvironmentStep read_step(const Json& reply) {
  refuse_unknown(reply, {"done", "observations", "reward", "correct", "metrics", "state", "error"});
  EnvironmentStep step{.reward = field<double>(reply, "reward", "a number").value_or(0.0),
                       .done = required<bool>(reply, "done", "true or false"),
                       .correct = field<bool>(reply, "correct", "true or false"),
                       .state = field<std::string>(reply, "state", "text")};
  step.abstains = step.done && reply.contains("reward") && reply.at("reward").is_null();
  if (auto metrics = field<decltype(step.metrics)>(reply, "metrics", "an object of numbers")) step.metrics = *metrics;
  const auto observations = field<Json::array_t>(reply, "observations", "a list of messages");
  for (const Json& message : observations.value_or(Json::array_t())) {
    refuse_unknown(message, {"role", "content", "name", "tool_call_id"});
    step.observations.push_back({.role = field<std::string>(message, "role", "text").value_or("user"),
                                 .content = required<std::string>(message, "content", "text"),
                                 .name = field<std::string>(message, "name", "text").value_or(""),
                                 .tool_call_id = field<std::string>(message, "tool_call_id", "text").value_or("")});
  }
  return step;
}

Json parsed_or(const std::string& text, const Json& fallback) {
  return text.empty() ? fallback : Json::parse(text);
}

class CommandEnvironment final : public Environment {
 public:
  explicit CommandEnvironment(const EnvironmentSettings& settings)
      : child_(settings.command, settings.folder, settings.scripts),
        options_(settings.options),
        timeout_seconds_(settings.timeout_seconds) {}

  Opening init(const EpisodeStart& start) override {
    Json request{{"call", "init"}};
    request.update(episode_fields(start, options_));
    request["state"] = start.state ? Json(*start.state) : Json();
    return call(request, read_opening);
  }

  EnvironmentStep step(const std::string& action) override {
    return call({{"call", "step"}, {"action", action}}, read_step);
  }

  EnvironmentStep step_with_calls(const std::string& action, const std::vector<ToolCall>& calls) override {
    Json listed = Json::array();
    for (const ToolCall& each : calls) {
      listed.push_back({{"id", each.id}, {"name", each.name}, {"arguments", Json::parse(each.arguments)}});
    }
    return call({{"call", "step"}, {"action", action}, {"tool_calls", listed}}, read_step);
  }

  void close() override {
    call({{"call", "close"}}, +[](const Json& reply) { refuse_unknown(reply, {"error"}); });
  }

  std::vector<std::string> needed_columns() override { return child_.describe(timeout_seconds_).columns; }

 private:
  template <class Answer>
  Answer call(const Json& request, Answer (*read)(const Json&)) {
    const Json reply = child_.call(request, timeout_seconds_);
    const auto name = request.at("call").get<std::string>();
    try {
      if (const auto error = field<std::string>(reply, "error", "text"))
        child_.fail("failed in " + name + ": " + *error);
      return read(reply);
    } catch (const std::invalid_argument& error) {
      child_.fail("replied to " + name + " with " + error.what());
    }
  }

  JsonLinesChild child_;
  Options options_;
  double timeout_seconds_;
};

}  // namespace

Json episode_fields(const EpisodeStart& start, const Options& options) {
  const Json as_message = Json::array({{{"role", "user"}, {"content", start.prompt}}});
  return {{"prompt", start.prompt}, {"messages", parsed_or(start.messages, as_message)},
          {"label", start.label},   {"columns", parsed_or(start.columns, Json::object())},
          {"options", options},     {"seed", start.seed},
          {"sample", start.sample}, {"max_turns", start.max_turns}};
}

std::shared_ptr<Environment> make_command_environment(const EnvironmentSettings& settings) {
  if (settings.command.empty()) throw InputError("names no program; give one, such as [python3, my_environment.py]");
  return std::make_shared<CommandEnvironment>(settings);
}

}  // namespace troupe
