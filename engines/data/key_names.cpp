#include "engines/data/key_names.h"

#include <algorithm>
#include <array>
#include <utility>

#include "engines/text/unicode/regex.h"
#include "engines/text/unicode/utf8.h"

namespace troupe {
namespace {

bool is_padding(char32_t code) {
  return is_white_space(code) || code == 0xFEFF || code == 0x200B;
}

char plain(char byte) {
  if (byte >= 'A' && byte <= 'Z') return static_cast<char>(byte - 'A' + 'a');
  return byte == ' ' ? '_' : byte;
}

}  // namespace

std::string_view unpadded(std::string_view text) {
  while (!text.empty() && is_padding(first_character(text).code)) text.remove_prefix(first_character(text).size);
  while (!text.empty() && is_padding(last_character(text).code)) text.remove_suffix(last_character(text).size);
  return text;
}

std::string plain_name(std::string_view name) {
  std::string result(unpadded(name));
  std::ranges::transform(result, result.begin(), plain);
  return result;
}

bool same_name(std::string_view first, std::string_view second) {
  return std::ranges::equal(unpadded(first), unpadded(second), {}, plain, plain);
}

std::string_view media_kind(std::string_view name) {
  using Word = std::pair<std::string_view, std::string_view>;
  static constexpr auto words = std::to_array<Word>({{"image", "image"},
                                                     {"img", "image"},
                                                     {"picture", "image"},
                                                     {"photo", "image"},
                                                     {"png", "image"},
                                                     {"jpg", "image"},
                                                     {"multi_modal", "image"},
                                                     {"video", "video"},
                                                     {"audio", "audio"}});
  for (const auto& [word, kind] : words) {
    const std::size_t at = name.rfind(word);
    if (at == std::string_view::npos || (at > 0 && name[at - 1] != '_')) continue;
    static const Regex ending(R"(^s?_?(urls?|paths?|files?|bytes|data|inputs|base64|\d+)?$)");
    const std::string_view rest = name.substr(at + word.size());
    if (rest.empty() || (is_valid_utf8(rest) && ending.search(rest).has_value())) return kind;
  }
  return {};
}

std::set<std::string> names_in_use(const DataSettings& settings) {
  std::set<std::string> names{plain_name(settings.prompt_key), plain_name(settings.label_key),
                              plain_name(settings.messages_key), plain_name(settings.completion_key)};
  static const Regex tag(R"((?s)\{\{.*?\}\}|\{%.*?%\})");
  static const Regex word(R"('[^']*'|"[^"]*"|([^\W\d]\w*))");
  const std::string source = settings.prompt_template.value_or("");
  tag.for_each_match(source, [&](const RegexMatch& code) {
    word.for_each_match(*code.groups[0], [&](const RegexMatch& match) {
      if (match.groups[1] && !match.groups[1]->empty()) names.insert(plain_name(*match.groups[1]));
    });
  });
  return names;
}

}  // namespace troupe
