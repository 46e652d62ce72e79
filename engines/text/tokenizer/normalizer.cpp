#include "engines/text/tokenizer/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "engines/text/tokenizer/settings.h"
#include "engines/text/unicode/utf8.h"

namespace troupe {
namespace {

using Codes = std::vector<utf8proc_int32_t>;

struct CodeRange {
  char32_t first;
  char32_t last;
};

// tokenizers normalises by Unicode 9, so it leaves alone these later characters, which utf8proc would move or change.
// clang-format off
constexpr auto after_unicode_9 = std::to_array<CodeRange>({
    {0x7FD, 0x7FD}, {0x897, 0x89F}, {0x8CA, 0x8D3}, {0x9FE, 0x9FE}, {0xC3C, 0xC3C}, {0xD3B, 0xD3C}, {0xEBA, 0xEBA},
    {0x1715, 0x1715}, {0x1ABF, 0x1ADD}, {0x1AE0, 0x1AEB}, {0x1DF6, 0x1DFA}, {0x32FF, 0x32FF}, {0xA7F1, 0xA7F4},
    {0xA82C, 0xA82C}, {0xAB69, 0xAB69}, {0x105C9, 0x105C9}, {0x105D2, 0x105D2}, {0x105DA, 0x105DA}, {0x105E4, 0x105E4},
    {0x10781, 0x10785}, {0x10787, 0x107B0}, {0x107B2, 0x107BA}, {0x10D24, 0x10D27}, {0x10D69, 0x10D6D},
    {0x10EAB, 0x10EAC}, {0x10EFA, 0x10EFB}, {0x10EFD, 0x10EFF}, {0x10F46, 0x10F50}, {0x10F82, 0x10F85},
    {0x11070, 0x11070}, {0x1133B, 0x1133B}, {0x11382, 0x11385}, {0x1138B, 0x1138B}, {0x1138E, 0x1138E},
    {0x11390, 0x11391}, {0x113B8, 0x113B8}, {0x113BB, 0x113BB}, {0x113C2, 0x113C2}, {0x113C5, 0x113C5},
    {0x113C7, 0x113C9}, {0x113CE, 0x113D0}, {0x1145E, 0x1145E}, {0x11839, 0x1183A}, {0x11930, 0x11930},
    {0x11935, 0x11935}, {0x11938, 0x11938}, {0x1193D, 0x1193E}, {0x11943, 0x11943}, {0x119E0, 0x119E0},
    {0x11A34, 0x11A34}, {0x11A47, 0x11A47}, {0x11A99, 0x11A99}, {0x11D42, 0x11D42}, {0x11D44, 0x11D45},
    {0x11D97, 0x11D97}, {0x11F41, 0x11F42}, {0x1611E, 0x16129}, {0x1612F, 0x1612F}, {0x16D63, 0x16D63},
    {0x16D67, 0x16D6A}, {0x16FF0, 0x16FF1}, {0x1CCD6, 0x1CCF9}, {0x1E030, 0x1E06D}, {0x1E08F, 0x1E08F},
    {0x1E130, 0x1E136}, {0x1E2AE, 0x1E2AE}, {0x1E2EC, 0x1E2EF}, {0x1E4EC, 0x1E4EF}, {0x1E5EE, 0x1E5EF},
    {0x1E6E3, 0x1E6E3}, {0x1E6E6, 0x1E6E6}, {0x1E6EE, 0x1E6EF}, {0x1E6F5, 0x1E6F5}, {0x1F16C, 0x1F16C},
    {0x1FBF0, 0x1FBF9}});
// clang-format on

bool is_after_unicode_9(char32_t code) {
  const auto range = std::ranges::lower_bound(after_unicode_9, code, {}, &CodeRange::last);
  return range != after_unicode_9.end() && range->first <= code;
}

int combining_class(utf8proc_int32_t code) {
  return utf8proc_get_property(code)->combining_class;
}

void append_decomposed(Codes& codes, char32_t code, bool compatibility) {
  std::array<utf8proc_int32_t, 18> parts{};  // Unicode's longest decomposition
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0));
  const auto count =
      utf8proc_decompose_char(static_cast<utf8proc_int32_t>(code), parts.data(), parts.size(), options, nullptr);
  codes.insert(codes.end(), parts.begin(), parts.begin() + count);
}

// utf8proc's own ordering takes quadratic time on a long run of marks.
void order_marks(Codes& codes) {
  const auto is_starter = [](utf8proc_int32_t code) { return combining_class(code) == 0; };
  for (auto end = codes.begin(); end != codes.end();) {
    const auto begin = std::find_if_not(end, codes.end(), is_starter);
    end = std::find_if(begin, codes.end(), is_starter);
    if (end - begin > 1) std::ranges::stable_sort(begin, end, {}, combining_class);
  }
}

void flush(Codes& codes, bool compose, std::string& text) {
  order_marks(codes);
  if (compose) {
    const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), options));
  }
  for (const utf8proc_int32_t code : codes) append_utf8(text, code);
  codes.clear();
}

}  // namespace

Normalizer::Normalizer(const nlohmann::json& description) {
  for (const nlohmann::json* stage : stages_of(description, "normalizers")) {
    const std::string type = text_setting(*stage, "type");
    if (type == "Prepend") {
      stages_.emplace_back([start = character_setting(*stage, "prepend")](std::string_view text) {
        return text.empty() ? std::string() : start + std::string(text);
      });
    } else if (type == "Replace") {
      const std::string from = character_setting(setting(*stage, "pattern"), "String");
      const std::string to = character_setting(*stage, "content");
      stages_.emplace_back([from, to](std::string_view text) { return replace_all(text, from, to); });
    } else if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
      const Form form{.compatibility = type.starts_with("NFK"), .compose = type.ends_with('C')};
      stages_.emplace_back([form](std::string_view text) { return apply_form(text, form); });
    } else {
      refuse_tokenizer("the normalizer '" + type + "'");
    }
  }
}

std::string Normalizer::apply(std::string_view text) const {
  std::string result(text);
  for (const auto& stage : stages_) result = stage(result);
  return result;
}

std::string Normalizer::apply_form(std::string_view text, Form form) {
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; })) return std::string(text);
  std::string result;
  Codes pending;
  while (!text.empty()) {
    const Utf8Character character = first_character(text);
    text.remove_prefix(character.size);
    if (is_after_unicode_9(character.code)) {
      flush(pending, form.compose, result);
      append_utf8(result, character.code);
    } else {
      append_decomposed(pending, character.code, form.compatibility);
    }
  }
  flush(pending, form.compose, result);
  return result;
}

}  // namespace troupe
