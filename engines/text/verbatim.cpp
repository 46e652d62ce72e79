#include "engines/text/verbatim.h"

#include <algorithm>

#include "engines/support/error.h"
#include "engines/text/jinja/strings.h"
#include "engines/text/unicode/utf8.h"

namespace troupe {
namespace {

// A mark is letters and digits, which survive `tojson` and escaping. The digit after the stem says whether the mark
// opens a span, closes one, or escapes the stem itself.
constexpr std::string_view mark_stem = "TroupeVerbatim";
constexpr char opening_digit = '0';
constexpr char closing_digit = '1';
constexpr char escaping_digit = '2';

}  // namespace

std::string mark_verbatim(std::string_view content) {
  const std::size_t begin = content.size() - jinja::strip_left(content).size();
  const std::string_view core = jinja::strip(content);
  const std::string stem(mark_stem);
  return std::string(content.substr(0, begin)) + stem + opening_digit + replace_all(core, stem, stem + escaping_digit) +
         stem + closing_digit + std::string(content.substr(begin + core.size()));
}

bool holds_verbatim_mark(std::string_view text) {
  return text.find(mark_stem) != std::string_view::npos;
}

UnmarkedText remove_verbatim_marks(std::string_view marked, std::vector<TextSpan>& places) {
  UnmarkedText result;
  std::vector<std::size_t> ends;     // The end of each mark, in `marked`.
  std::vector<std::size_t> removed;  // The bytes removed up to that end.
  bool open = false;
  std::size_t done = 0;
  for (std::size_t at = marked.find(mark_stem); at != std::string_view::npos; at = marked.find(mark_stem, done)) {
    const std::size_t after = at + mark_stem.size();
    const char digit = after < marked.size() ? marked[after] : '\0';
    const bool toggles = digit == (open ? closing_digit : opening_digit);
    result.text += marked.substr(done, (toggles ? at : after) - done);
    done = toggles || (open && digit == escaping_digit) ? after + 1 : after;
    ends.push_back(done);
    removed.push_back(done - result.text.size());
    if (!toggles) continue;
    if (!open) result.verbatim.push_back({.begin = result.text.size()});
    result.verbatim.back().end = result.text.size();
    open = !open;
  }
  if (open) throw InputError("the chat template cuts a tool's output that spells a control token; remove the token");
  result.text += marked.substr(done);
  const auto move_back = [&](std::size_t& offset) {
    const auto passed = std::ranges::upper_bound(ends, offset) - ends.begin();
    if (passed > 0) offset -= removed[passed - 1];
  };
  for (TextSpan& place : places) {
    move_back(place.begin);
    move_back(place.end);
  }
  return result;
}

}  // namespace troupe
