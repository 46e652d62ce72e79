#include "engines/data/row_identity.h"

#include <nlohmann/json.hpp>

#include <utility>

#include "engines/data/chat_messages.h"

namespace troupe {
namespace {

using Json = nlohmann::ordered_json;

Json identity_of(const Json& entry) {
  if (has_text(entry, "from") && has_text(entry, "value") && !has_text(entry, "role")) {
    const Json& from = entry["from"];
    return {{"role", from == "human" ? Json("user")
                     : from == "gpt" ? Json("assistant")
                                     : from},
            {"content", entry["value"]}};
  }
  Json kept = Json::object();
  for (const auto& [name, value] : entry.get_ref<const Json::object_t&>()) {
    if (!value.is_null()) kept[name] = value;
  }
  if (!kept.contains("content") || !kept["content"].is_array()) return kept;
  std::string text;
  for (const Json& part : kept["content"])
    text += has_text(part, "text") ? part["text"].get<std::string>() : part.dump();
  kept["content"] = std::move(text);
  return kept;
}

}  // namespace

std::string messages_identity(const Json& value, const char* role, const DataSettings& settings,
                              bool with_system_prompt) {
  const auto lacks = [&](const char* key) {
    return value.get_ref<const std::string&>().find(key) == std::string::npos;
  };
  Json chat = Json::array();
  if (value.is_string() && (lacks(R"("role")") || lacks(R"("content")"))) {
    chat.push_back({{"role", role}, {"content", value}});
  } else {
    for (const Json& entry : message_list(value, role, "")) chat.push_back(identity_of(entry));
  }
  if (with_system_prompt && settings.chat_template && settings.system_prompt &&
      chat.front().value("role", Json()) != "system") {
    chat.insert(chat.begin(), Json{{"role", "system"}, {"content", *settings.system_prompt}});
  }
  return chat.dump();
}

}  // namespace troupe
