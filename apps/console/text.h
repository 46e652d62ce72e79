#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

/// Styled text, measured in the terminal's cells.
namespace troupe::console {

enum class Tone : std::uint8_t { plain, faint, accent, good, warning, bad, second, third };

struct Style {
  Tone tone = Tone::plain;
  bool bold = false;
  bool inverted = false;
  bool underlined = false;
};

inline constexpr Style faint{.tone = Tone::faint};
inline constexpr Style strong{.bold = true};
inline constexpr Style selected{.tone = Tone::accent, .bold = true, .inverted = true};

struct Cell {
  std::string glyph;  ///< Empty in the second cell of a wide character.
  Style style;
};

/// All text reaches the screen through this class, which escapes terminal control characters as they are added.
class Line {
 public:
  Line() = default;
  explicit Line(std::string_view text, Style style = {}) { add(text, style); }

  Line& add(std::string_view text, Style style = {});
  Line& add(const Line& other);

  /// Pads with spaces, or cuts with an ellipsis.
  Line& fit(int cells);
  Line& restyle(Style style);

  [[nodiscard]] int width() const { return static_cast<int>(cells_.size()); }
  [[nodiscard]] const std::vector<Cell>& cells() const { return cells_; }

  /// Breaks at newlines, and at spaces where it can. A line that is not wrapped shows each newline as a sign.
  [[nodiscard]] std::vector<Line> wrapped(int cells, int indent = 0) const;

 private:
  std::vector<Cell> cells_;
};

using Lines = std::vector<Line>;

void append(Lines& lines, Lines more);

/// Aligns `left` and `right` to the two edges. `left` is truncated if both do not fit.
Line spread(Line left, const Line& right, int width);

Line bar(double share, int width, Tone tone);

/// Formats `value` with three or four digits.
std::string short_number(double value);

/// "none" if the reward abstained.
std::string reward_text(std::optional<double> reward);

/// Whether NO_COLOR is unset or empty.
bool uses_colour();

}  // namespace troupe::console
