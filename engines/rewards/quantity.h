#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "engines/rewards/rational.h"

namespace troupe {

/// A number as an answer states it.
struct Quantity {
  Rational value;
  std::string unit;  ///< `%`, `°`, the words of a closing `\text{}`, or nothing.
};

/// Reads plain or LaTeX notation: `-1,234.5`, `2.5e3`, `3/4`, `3\frac14`, `6\cdot10^{-3}`, `\$5`, `x = 12\%.`
/// Gives nothing for anything else. The work is bounded whatever the text.
std::optional<Quantity> read_quantity(std::string_view text);

/// Exact equality. A unit matters only if both have one, and 35% equals both 35 and 0.35.
bool same_quantity(const Quantity& left, const Quantity& right);

}  // namespace troupe
