#include "engines/data/prompt_format.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <utility>

#include "engines/support/error.h"
#include "engines/text/text_codec.h"

namespace troupe {
namespace {

using Json = nlohmann::ordered_json;

Json message(const char* role, const Json& content) {
  return {{"role", role}, {"content", content}};
}

bool has_text(const Json& object, const char* key) {
  return object.contains(key) && object[key].is_string();
}

bool says_nothing(const Json& entry) {
  if (!has_text(entry, "content")) return true;
  return entry["content"].get_ref<const std::string&>().find_first_not_of(" \t\r\n") == std::string::npos;
}

Json checked_messages(const Json& prompt) {
  if (!prompt.is_string() && !prompt.is_array()) {
    throw InputError(std::string("the prompt is a JSON ") + prompt.type_name() +
                     "; give text or a list of messages, or point data.prompt_key at one");
  }
  Json messages = prompt.is_string() ? Json::array({message("user", prompt)}) : prompt;
  for (std::size_t i = 0; i < messages.size(); ++i) {
    const Json& entry = messages[i];
    if (!has_text(entry, "role") || (!has_text(entry, "content") && !entry.contains("tool_calls"))) {
      throw InputError("message " + std::to_string(i + 1) +
                       R"( of the prompt is malformed; write {"role": "user", "content": "TEXT"})");
    }
  }
  if (std::ranges::all_of(messages, says_nothing))
    throw InputError("the prompt is empty; fill it in or remove the row");
  return messages;
}

}  // namespace

PromptFormat::PromptFormat(const DataSettings& settings, std::shared_ptr<const TextCodec> codec)
    : chat_template_(settings.chat_template), system_prompt_(settings.system_prompt), codec_(std::move(codec)) {
  if (chat_template_ && !codec_->has_chat_template()) {
    throw InputError("the model has no chat template; set data.chat_template: false to use the prompts as they are");
  }
}

std::string PromptFormat::render(const Json& prompt) const {
  Json messages = checked_messages(prompt);
  if (!chat_template_) {
    if (prompt.is_string()) return prompt.get<std::string>();
    throw InputError("the prompt is a list of messages; give text, or set data.chat_template: true");
  }
  if (system_prompt_ && messages.front()["role"] != "system") {
    messages.insert(messages.begin(), message("system", *system_prompt_));
  }
  return codec_->render_chat(messages);
}

std::vector<Token> PromptFormat::encode(const std::string& rendered) const {
  return codec_->encode(rendered, /*add_special_tokens=*/!chat_template_);
}

}  // namespace troupe
