#include "apps/console/text.h"

#include <fmt/format.h>
#include <ftxui/screen/string.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <iterator>
#include <utility>

#include "apps/console/terminal.h"
#include "engines/text/unicode/utf8.h"

namespace troupe::console {
namespace {

/// Zero-width characters. FTXUI gives each a cell, but terminals do not.
bool is_invisible(char32_t code) {
  return (code >= 0x200b && code <= 0x200f) || (code >= 0x2060 && code <= 0x2064) || code == 0xfeff;
}

}  // namespace

Line& Line::add(std::string_view text, Style style) {
  const std::string safe = printable(text);
  for (std::string_view rest = safe; !rest.empty();) {
    const std::size_t end = rest.find_first_of("\n\t");
    for (std::string& glyph : ftxui::Utf8ToGlyphs(std::string(rest.substr(0, end)))) {
      if (!glyph.empty() && is_invisible(first_character(glyph).code)) glyph = "·";
      cells_.push_back({std::move(glyph), style});
    }
    if (end == std::string_view::npos) break;
    const bool is_tab = rest[end] == '\t';
    cells_.insert(cells_.end(), is_tab ? 4 : 1, Cell{is_tab ? " " : "\n", style});
    rest.remove_prefix(end + 1);
  }
  return *this;
}

Line& Line::add(const Line& other) {
  cells_.insert(cells_.end(), other.cells_.begin(), other.cells_.end());
  return *this;
}

Line& Line::fit(int cells) {
  const bool cuts = width() > cells && cells > 0;
  cells_.resize(std::max(0, cells), Cell{" "});
  if (!cuts) return *this;
  if (cells_.back().glyph.empty() && cells > 1) cells_[cells - 2].glyph = " ";
  cells_.back().glyph = "…";
  return *this;
}

Line& Line::restyle(Style style) {
  for (Cell& cell : cells_) cell.style = style;
  return *this;
}

Lines Line::wrapped(int cells, int indent) const {
  Lines lines;
  auto begin = cells_.begin();
  do {
    Line line;
    line.fit(lines.empty() ? 0 : indent);
    const std::ptrdiff_t room = std::max(2, cells - line.width());
    auto end = std::ranges::find(begin, begin + std::min(room, cells_.end() - begin), std::string("\n"), &Cell::glyph);
    if (end != cells_.end() && end->glyph != "\n" && end->glyph != " ") {
      auto word = end;
      while (word - begin > room / 2 && (word - 1)->glyph != " ") --word;
      if ((word - 1)->glyph == " ") end = word;
      if (end->glyph.empty()) --end;
    }
    line.cells_.insert(line.cells_.end(), begin, end);
    lines.push_back(std::move(line));
    const bool ends_at_gap = end != cells_.end() && (end->glyph == "\n" || end->glyph == " ");
    begin = end + (ends_at_gap ? 1 : 0);
  } while (begin != cells_.end());
  return lines;
}

void append(Lines& lines, Lines more) {
  std::ranges::move(more, std::back_inserter(lines));
}

Line spread(Line left, const Line& right, int width) {
  left.fit(width - right.width() - 1).add(" ").add(right);
  return left;
}

Line bar(double share, int width, Tone tone) {
  const int halves = std::isfinite(share) ? static_cast<int>(std::lround(2 * width * std::clamp(share, 0.0, 1.0))) : 0;
  Line line;
  for (int cell = 0; cell < width; ++cell) {
    const int filled = std::clamp(halves - 2 * cell, 0, 2);
    line.add(std::array{"·", "▌", "█"}[filled], filled == 0 ? faint : Style{.tone = tone});
  }
  return line;
}

std::string short_number(double value) {
  const double size = std::abs(value);
  if (size >= 1e9 || (size > 0.0 && size < 1e-3)) return fmt::format("{:.1e}", value);
  if (size >= 1e6) return fmt::format("{:.1f}M", value / 1e6);
  if (size >= 1e4) return fmt::format("{:.1f}k", value / 1e3);
  if (size >= 100) return fmt::format("{:.0f}", value);
  return size < 0.1 ? fmt::format("{:.2g}", value) : fmt::format("{:.3g}", value);
}

std::string reward_text(std::optional<double> reward) {
  return reward ? short_number(*reward) : "none";
}

bool uses_colour() {
  static const char* const refusal = std::getenv("NO_COLOR");
  return refusal == nullptr || *refusal == '\0';
}

}  // namespace troupe::console
