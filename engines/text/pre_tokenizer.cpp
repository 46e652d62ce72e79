#include "engines/text/pre_tokenizer.h"

#include <cctype>
#include <string>
#include <utility>

#include "engines/text/settings.h"

namespace troupe {
namespace {

using nlohmann::json;
using Behavior = PreTokenizer::Behavior;
using Stage = PreTokenizer::Stage;

constexpr std::size_t most_stages = 64;
constexpr std::string_view gpt2_pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// tokenizers uses Oniguruma, where ^ and $ match at every line, and \s leaves out U+180E.
Regex from_oniguruma(std::string_view pattern) {
  std::string translated = "(?m)";
  while (!pattern.empty()) {
    const std::string_view unit = pattern.substr(0, pattern.front() == '\\' ? 2 : 1);
    translated += unit == R"(\s)" ? R"(\p{White_Space})" : unit == R"(\S)" ? R"(\P{White_Space})" : unit;
    pattern.remove_prefix(unit.size());
  }
  return Regex(translated);
}

Regex read_pattern(const json& pattern) {
  if (const std::string regex = text_setting(pattern, "Regex"); !regex.empty()) return from_oniguruma(regex);
  std::string escaped;
  for (const char byte : text_setting(pattern, "String")) {
    if (std::ispunct(static_cast<unsigned char>(byte)) != 0) escaped += '\\';
    escaped += byte;
  }
  if (escaped.empty()) refuse_tokenizer("a Split without a pattern");
  return Regex(escaped);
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
        .add_prefix_space = flag_setting(stage, "add_prefix_space")};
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
  bool byte_level = false;
  for (const json* stage : stages_of(description, "pretokenizers")) {
    const std::string type = text_setting(*stage, "type");
    if (byte_level) refuse_tokenizer("the pre-tokenizer '" + type + "' after ByteLevel");
    byte_level = type == "ByteLevel";
    stages_.push_back(read_stage(*stage));
  }
  if (!byte_level) refuse_tokenizer("a tokenizer without the ByteLevel pre-tokenizer");
  if (stages_.size() > most_stages)
    refuse_tokenizer("a Sequence of " + std::to_string(stages_.size()) + " pre-tokenizers");
}

void PreTokenizer::split_from(std::size_t stage_index, std::string_view text, const Visit& visit) const {
  if (text.empty()) return;
  if (stage_index == stages_.size()) {
    visit(text);
    return;
  }
  const Stage& stage = stages_[stage_index];
  std::string spaced;
  if (stage.add_prefix_space && text.front() != ' ') text = spaced.append(" ").append(text);
  const auto pass_on = [&](std::string_view word) { split_from(stage_index + 1, word, visit); };
  if (stage.pattern) {
    cut(*stage.pattern, stage, text, pass_on);
  } else {
    pass_on(text);
  }
}

}  // namespace troupe
