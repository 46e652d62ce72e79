#include "engines/text/tokenizer/settings.h"

#include <nlohmann/json.hpp>

#include "engines/support/error.h"
#include "engines/text/unicode/utf8.h"

namespace troupe {

using nlohmann::json;

const json& setting(const json& object, std::string_view key) {
  static const json absent;
  const auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

bool flag_setting(const json& object, const std::string& key, bool fallback) {
  const json& value = setting(object, key);
  if (value.is_null()) return fallback;
  if (!value.is_boolean()) throw InputError("'" + key + "' must be true or false");
  return value.get<bool>();
}

std::string text_setting(const json& object, const std::string& key) {
  const json& value = setting(object, key);
  if (value.is_null()) return {};
  if (!value.is_string()) throw InputError("'" + key + "' must be a string");
  return value.get<std::string>();
}

std::string character_setting(const json& object, const std::string& key) {
  std::string text = text_setting(object, key);
  if (count_characters(text) != 1) refuse_tokenizer("a stage whose '" + key + "' is not one character");
  return text;
}

Prepend read_prepend_scheme(const json& metaspace) {
  const std::string scheme = text_setting(metaspace, "prepend_scheme");
  if (scheme == "never" || !flag_setting(metaspace, "add_prefix_space", true)) return Prepend::never;
  if (scheme == "first") return Prepend::first;
  if (!scheme.empty() && scheme != "always") refuse_tokenizer("the prepend_scheme '" + scheme + "'");
  return Prepend::always;
}

std::vector<const json*> stages_of(const json& stage, const std::string& list_key) {
  constexpr std::size_t most_stages = 64;
  std::vector<const json*> stages;
  for (std::vector<const json*> pending = {&stage}; !pending.empty();) {
    const json* next = pending.back();
    pending.pop_back();
    if (text_setting(*next, "type") == "Sequence") {
      const json& children = next->at(list_key);
      for (std::size_t index = children.size(); index > 0; --index) pending.push_back(&children.at(index - 1));
    } else if (!next->is_null()) {
      stages.push_back(next);
    }
  }
  if (stages.size() > most_stages) refuse_tokenizer("a Sequence of " + std::to_string(stages.size()) + " " + list_key);
  return stages;
}

void refuse_tokenizer(const std::string& part) {
  throw InputError(part + " is not supported; choose a model with a BPE tokenizer, byte-level or SentencePiece-style");
}

}  // namespace troupe
