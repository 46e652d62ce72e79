#include "engines/rewards/classifier_files.h"

#include <nlohmann/json.hpp>

#include "engines/text/text_codec.h"

namespace troupe {
namespace {

using Json = nlohmann::ordered_json;

Json tokenizer_config_of(const ModelSource& source) {
  const auto file = source.files.find("tokenizer_config.json");
  return file == source.files.end() ? Json::object() : Json::parse(file->second);
}

/// As LlamaForCausalLM gives LlamaForSequenceClassification.
std::string classifier_class(const Json& config) {
  const Json names = config.value("architectures", Json());
  const std::string name =
      names.is_array() && !names.empty() && names[0].is_string() ? names[0].get<std::string>() : "";
  return name.substr(0, std::min(name.rfind("For"), name.rfind("LMHead"))) + "ForSequenceClassification";
}

std::string joining_template(const TextCodec& codec) {
  const std::vector<Token> added = codec.encode("", /*add_special_tokens=*/true);
  const bool has_start = !added.empty() && codec.encode("a", /*add_special_tokens=*/true).front() == added.front();
  const std::string start(has_start ? codec.spelling(added.front()) : "");
  return "{{ " + Json(start).dump() + " }}{% for message in messages %}{{ message.content }}{% endfor %}{{ " +
         Json(codec.end_of_text()).dump() + " }}";
}

}  // namespace

Token classifier_padding(const ModelSource& source, const TextCodec& codec) {
  Json named = tokenizer_config_of(source).value("pad_token", Json());
  if (named.is_object()) named = named.value("content", Json());
  const std::vector<Token> ids =
      codec.encode(named.is_string() ? named.get<std::string>() : codec.end_of_text(), /*add_special_tokens=*/false);
  return ids.size() == 1 ? ids.front() : -1;
}

ModelSource as_classifier(ModelSource source, const TextCodec& codec, bool keeps_chat_template) {
  Json config = Json::parse(source.files.at("config.json"));
  config["architectures"] = Json::array({classifier_class(config)});
  config["id2label"] = {{"0", "reward"}};
  config["label2id"] = {{"reward", 0}};
  const Token padding = classifier_padding(source, codec);
  (config.contains("text_config") ? config["text_config"] : config)["pad_token_id"] =
      padding >= 0 ? Json(padding) : Json();
  source.files["config.json"] = config.dump(2) + "\n";
  if (keeps_chat_template) return source;
  Json tokenizer = tokenizer_config_of(source);
  if (tokenizer.erase("chat_template") > 0) source.files["tokenizer_config.json"] = tokenizer.dump(2) + "\n";
  source.files["chat_template.jinja"] = joining_template(codec);
  return source;
}

}  // namespace troupe
