#include "engines/text/tokenizer/decoder.h"

#include <nlohmann/json.hpp>

#include <charconv>

#include "engines/text/tokenizer/byte_alphabet.h"
#include "engines/text/tokenizer/settings.h"
#include "engines/text/unicode/utf8.h"

namespace troupe {

using nlohmann::json;

Decoder::Decoder(const json& description, bool byte_level) : byte_level_(byte_level) {
  if (!byte_level && description.is_null()) {
    refuse_tokenizer("a tokenizer with neither the ByteLevel pre-tokenizer nor a decoder");
  }
  for (const json* stage : stages_of(description, "decoders")) read_stage(*stage);
}

void Decoder::read_stage(const json& stage) {
  const std::string type = text_setting(stage, "type");
  if (byte_level_ != (type == "ByteLevel")) {
    refuse_tokenizer("the decoder '" + type + (byte_level_ ? "' with" : "' without") + " the ByteLevel pre-tokenizer");
  }
  if (type == "Replace") {
    replacements_.emplace_back(character_setting(setting(stage, "pattern"), "String"),
                               character_setting(stage, "content"));
  } else if (type == "Metaspace") {
    replacements_.emplace_back(character_setting(stage, "replacement"), " ");
    strips_first_space_ = read_prepend_scheme(stage) != Prepend::never;
  } else if (type == "ByteFallback") {
    byte_fallback_ = true;
  } else if (type == "Strip" && text_setting(stage, "content") == " " && setting(stage, "start") == 1 &&
             setting(stage, "stop") == 0) {
    strips_first_space_ = true;
  } else if (type != "Fuse" && type != "ByteLevel") {
    refuse_tokenizer("the decoder '" + type + "'");
  }
}

std::string Decoder::bytes_of(std::string spelling) const {
  if (byte_level_) return bytes_from_spelling(spelling).value_or(spelling);
  if (byte_fallback_ && spelling.size() == 6 && spelling.starts_with("<0x") && spelling.ends_with('>')) {
    unsigned byte = 0;
    if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr == &spelling[5]) return {static_cast<char>(byte)};
  }
  for (const auto& [from, to] : replacements_) spelling = replace_all(spelling, from, to);
  return spelling;
}

}  // namespace troupe
