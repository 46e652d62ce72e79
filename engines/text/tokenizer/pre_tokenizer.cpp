#include "engines/text/tokenizer/pre_tokenizer.h"

#include <cctype>
#include <string>
#include <utility>

#include "engines/text/tokenizer/oniguruma.h"
#include "engines/text/unicode/utf8.h"

namespace troupe {
namespace {

using nlohmann::json;
using Behavior = PreTokenizer::Behavior;
using Stage = PreTokenizer::Stage;

constexpr std::string_view gpt2_pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

Regex literal(std::string_view text) {
  std::string escaped;
  for (const char byte : text) {
    if (std::ispunct(static_cast<unsigned char>(byte)) != 0) escaped += '\\';
    escaped += byte;
  }
  if (escaped.empty()) refuse_tokenizer("a Split without a pattern");
  return Regex(escaped);
}

Regex read_pattern(const json& pattern) {
  const std::string regex = text_setting(pattern, "Regex");
  return regex.empty() ? literal(text_setting(pattern, "String")) : from_oniguruma(regex);
}

Behavior read_behavior(const std::string& name) {
  if (name == "Isolated") return Behavior::isolated;
  if (name == "Removed") return Behavior::removed;
  if (name == "MergedWithPrevious") return Behavior::merged_with_previous;
  if (name == "MergedWithNext") return Behavior::merged_with_next;
  if (name == "Contiguous") return Behavior::contiguous;
  refuse_tokenizer("the Split behavior '" + name + "'");
}

Stage read_stage(const json& stage) {
  const std::string type = text_setting(stage, "type");
  if (type == "ByteLevel") {
    return {
        .pattern = flag_setting(stage, "use_regex", true) ? std::optional(from_oniguruma(gpt2_pattern)) : std::nullopt,
        .prepend = flag_setting(stage, "add_prefix_space") ? Prepend::always : Prepend::never};
  }
  if (type == "Metaspace") {
    const std::string space = character_setting(stage, "replacement");
    return {.pattern = flag_setting(stage, "split", true) ? std::optional(literal(space)) : std::nullopt,
            .behavior = Behavior::merged_with_next,
            .prepend = read_prepend_scheme(stage),
            .space = space};
  }
  if (type == "Digits") return {.pattern = Regex(flag_setting(stage, "individual_digits") ? R"(\p{N})" : R"(\p{N}+)")};
  if (type == "Split") {
    return {.pattern = read_pattern(setting(stage, "pattern")),
            .behavior = read_behavior(text_setting(stage, "behavior")),
            .invert = flag_setting(stage, "invert")};
  }
  refuse_tokenizer("the pre-tokenizer '" + type + "'");
}

bool joins_previous(Behavior behavior, bool previous_matched, bool matched) {
  return (behavior == Behavior::merged_with_previous && matched && !previous_matched) ||
         (behavior == Behavior::merged_with_next && previous_matched && !matched) ||
         (behavior == Behavior::contiguous && matched == previous_matched);
}

void cut(const Regex& pattern, const Stage& stage, std::string_view text, const PreTokenizer::Visit& visit) {
  std::size_t word_begin = 0;
  std::size_t word_end = 0;
  bool previous_matched = false;
  const auto take_part = [&](std::size_t part_end, bool matched) {
    if (!joins_previous(stage.behavior, std::exchange(previous_matched, matched), matched)) {
      visit(text.substr(word_begin, word_end - word_begin));
      word_begin = stage.behavior == Behavior::removed && matched ? part_end : word_end;
    }
    word_end = part_end;
  };
  pattern.for_each_match(text, [&](const RegexMatch& match) {
    if (match.begin > word_end) take_part(match.begin, stage.invert);
    // Oniguruma skips an empty match that touches the match before it.
    else if (match.begin == match.end && match.begin > 0)
      return;
    take_part(match.end, !stage.invert);
  });
  if (word_end < text.size()) take_part(text.size(), stage.invert);
  visit(text.substr(word_begin));
}

}  // namespace

PreTokenizer::PreTokenizer(const json& description) {
  for (const json* stage : stages_of(description, "pretokenizers")) {
    const std::string type = text_setting(*stage, "type");
    if (byte_level_) refuse_tokenizer("the pre-tokenizer '" + type + "' after ByteLevel");
    byte_level_ = type == "ByteLevel";
    stages_.push_back(read_stage(*stage));
  }
}

void PreTokenizer::split_from(std::size_t stage_index, std::string_view text, bool first, const Visit& visit) const {
  if (text.empty()) return;
  if (stage_index == stages_.size()) {
    visit(text);
    return;
  }
  const Stage& stage = stages_[stage_index];
  std::string spaced;
  if (stage.space != " ") text = spaced = replace_all(text, " ", stage.space);
  const bool prepends = stage.prepend == Prepend::always || (stage.prepend == Prepend::first && first);
  if (prepends && !text.starts_with(stage.space)) text = spaced = stage.space + std::string(text);
  const auto pass_on = [&](std::string_view word) {
    split_from(stage_index + 1, word, first && word.data() == text.data(), visit);
  };
  if (stage.pattern) {
    cut(*stage.pattern, stage, text, pass_on);
  } else {
    pass_on(text);
  }
}

}  // namespace troupe
