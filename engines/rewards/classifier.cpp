#include "engines/rewards/classifier.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "engines/hub/adapter_source.h"
#include "engines/support/error.h"
#include "engines/text/unicode/utf8.h"
#include "engines/weights/model_io.h"
#include "engines/weights/safetensors.h"

namespace troupe {
namespace {

using Json = nlohmann::ordered_json;

Json config_of(const ModelSource& source) {
  const auto file = source.files.find("config.json");
  const Json config = file == source.files.end() ? Json() : Json::parse(file->second, nullptr, false);
  return config.is_object() ? config : Json::object();
}

/// Requires a trained head. A critic may start with a random one, but a reward model that did would give noise.
ModelSummary inspect_classifier(const ModelSource& source) {
  const Json config = config_of(source);
  if (config.value("architectures", Json()).dump().find("ForSequenceClassification") == std::string::npos) {
    throw InputError(source.name + ": is not a sequence classifier; give a reward model, whose config.json has an " +
                     "architecture such as LlamaForSequenceClassification");
  }
  if (config.value("id2label", Json()).size() != 1 && config.value("num_labels", Json()) != 1) {
    throw InputError(source.name + ": has several labels; give a model with one, whose logit is the reward");
  }
  if (has_adapter(source)) {
    throw InputError(source.name + ": is an adapter; merge it into its classifier with peft's merge_and_unload");
  }
  const ModelSummary summary = inspect_model(source, Head::value);
  const auto has_head = [](const std::filesystem::path& file) {
    return std::ranges::count(list_safetensors(file), "score.weight", &StoredTensor::name) > 0;
  };
  if (!source.weight_files.empty() && std::ranges::none_of(source.weight_files, has_head)) {
    throw InputError(source.name + ": tensor score.weight is missing; save the whole classifier");
  }
  return summary;
}

}  // namespace

Classifier::Classifier(const ModelSource& source)
    : context_length_(inspect_classifier(source).context_length), codec_(source.name, source.files) {
  const Json config = config_of(source);
  const Json padding = config.value("text_config", config).value("pad_token_id", Json());
  if (padding.is_number_integer()) padding_ = padding.get<Token>();
}

std::string Classifier::text(const ScoreRequest& request, const std::string& response) const {
  const Json question{{"role", "user"}, {"content", request.prompt}};
  Json messages = request.messages.empty() ? Json::array({question}) : Json::parse(request.messages);
  if (codec_.has_chat_template()) {
    if (messages.empty() || messages.back().value("role", Json()) != "assistant")
      messages.push_back({{"role", "assistant"}});
    // The response continues a final assistant message.
    Json& content = messages.back()["content"];
    content = (content.is_string() ? content.get<std::string>() : "") + repair_utf8(response);
    return codec_.render_chat(messages, /*generation_prompt=*/false);
  }
  std::string joined;
  for (const Json& message : messages) {
    const Json content = message.value("content", Json(""));
    joined += (joined.empty() ? "" : "\n") + (content.is_string() ? content.get<std::string>() : content.dump());
  }
  return joined + repair_utf8(response);
}

std::vector<Token> Classifier::tokens(const std::string& text) const {
  std::vector<Token> ids = codec_.encode(text, /*add_special_tokens=*/!codec_.has_chat_template());
  if (ids.empty()) throw InputError("the reward model's template and tokenizer leave nothing to score");
  while (ids.size() > 1 && ids.back() == padding_) ids.pop_back();
  return ids;
}

}  // namespace troupe
