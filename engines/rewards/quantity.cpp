#include "engines/rewards/quantity.h"

#include <algorithm>
#include <array>
#include <initializer_list>
#include <utility>

#include "engines/rewards/trim.h"
#include "engines/text/regex.h"
#include "engines/text/utf8.h"

namespace troupe {
namespace {

constexpr std::size_t max_text_size = 2000;
constexpr int max_depth = 32;

using Spellings = std::initializer_list<std::string_view>;

/// Reads a whole text by recursive descent, or throws NotANumber.
class NumberReader {
 public:
  explicit NumberReader(std::string_view text) : rest_(text) {}

  Rational read() {
    Rational value = product();
    skip_filler();
    if (!rest_.empty()) throw NotANumber();
    return value;
  }

 private:
  bool take_here(Spellings spellings) {
    const auto* found = std::ranges::find_if(spellings, [&](std::string_view text) { return rest_.starts_with(text); });
    if (found != spellings.end()) rest_.remove_prefix(found->size());
    return found != spellings.end();
  }

  void skip_filler() {
    while (take_here({" ", "\t", "\n", "~", "\\,", "\\;", "\\!", "\\ ", "\\left", "\\right", "\\displaystyle", "\\$",
                      "$", "€", "£"})) {
    }
  }

  bool take(Spellings spellings) {
    skip_filler();
    return take_here(spellings);
  }

  [[nodiscard]] std::size_t digits_ahead() const {
    return std::min(rest_.find_first_not_of("0123456789"), rest_.size());
  }

  std::string_view take_digits(std::size_t most = std::string_view::npos) {
    const std::string_view digits = rest_.substr(0, std::min(digits_ahead(), most));
    rest_.remove_prefix(digits.size());
    return digits;
  }

  bool take_minus() { return !take({"+"}) && take({"-", "−"}); }
  bool take_frac() { return take({"\\frac", "\\dfrac", "\\tfrac"}); }

  Rational product() {
    if (++depth_ > max_depth) throw NotANumber();
    Rational value = factor();
    while (true) {
      if (take({"\\cdot", "\\times", "×", "*"})) {
        value = value * factor();
      } else if (take({"/"})) {
        value = value / factor();
      } else {
        --depth_;
        return value;
      }
    }
  }

  Rational factor() {
    const bool negative = take_minus();
    Rational value = atom();
    if (take({"^"})) value = value.power(take_minus() ? -atom() : atom());
    return negative ? -value : value;
  }

  Rational atom() {
    if (take({"{", "\\text{", "\\textbf{", "\\mathrm{", "\\mathbf{"})) return closed_by("}");
    if (take({"("})) return closed_by(")");
    return take_frac() ? fraction() : decimal();
  }

  Rational closed_by(std::string_view bracket) {
    Rational value = product();
    if (!take({bracket})) throw NotANumber();
    return value;
  }

  Rational fraction() {
    const Rational numerator = argument();
    return numerator / argument();
  }

  /// Without braces, a command takes one digit: `\frac12`.
  Rational argument() {
    if (take({"{"})) return closed_by("}");
    if (digits_ahead() == 0) throw NotANumber();
    return Rational(take_digits(1));
  }

  Rational decimal() {
    const std::string whole = grouped_digits();
    const std::string_view decimals = take_here({"."}) ? take_digits() : "";
    if (whole.empty() && decimals.empty()) throw NotANumber();
    const Rational value(whole, decimals);
    if (take_here({"e", "E"})) return value * Rational("10").power(exponent());
    return decimals.empty() && take_frac() ? value.and_fraction(fraction()) : value;
  }

  Rational exponent() {
    const bool negative = take_minus();
    if (digits_ahead() == 0) throw NotANumber();
    const Rational size(take_digits());
    return negative ? -size : size;
  }

  /// A separator counts only between proper groups of three, so that neither `1,5` nor `0,125` is a whole number.
  std::string grouped_digits() {
    std::string digits(take_digits());
    if (digits.empty() || digits.size() > 3 || digits.front() == '0') return digits;
    std::string_view checked = rest_;
    while (take_here({",\\!", ",", "{,}", "\\,", " "}) && digits_ahead() == 3) {
      digits += take_digits();
      checked = rest_;
    }
    rest_ = checked;
    return digits;
  }

  std::string_view rest_;
  int depth_ = 0;
};

/// Drops Markdown emphasis, math delimiters, a full stop and a leading `x =`.
std::string_view unwrapped(std::string_view text) {
  static const Regex opening(R"(^(?:[\s*$]|\\[(\[])*+(?:[A-Za-z]\s*=)?)");
  if (const std::optional<RegexMatch> match = opening.search(text)) text.remove_prefix(match->end);
  while (true) {
    text = text.substr(0, text.find_last_not_of(" \t\r\n*$.") + 1);
    if (!text.ends_with("\\)") && !text.ends_with("\\]")) return text;
    text.remove_suffix(2);
  }
}

/// Takes any unit off the end of `text`.
std::string split_unit(std::string_view& text) {
  static const Regex suffix(R"((?:(\\?%)|(°|\^\\circ|\^\{\\circ\})|)"
                            R"(\\(?:text|mathrm|mbox)\{([A-Za-z /.]++)\}(?:\^\{?([23])\}?)?)$)");
  const std::optional<RegexMatch> match = suffix.search(text);
  if (!match) return "";
  text = text.substr(0, match->begin);
  if (match->groups[1]) return "%";
  if (match->groups[2]) return "°";
  return std::string(trimmed(match->groups[3].value_or(""))).append(match->groups[4].value_or(""));
}

/// Moves a word such as "million" from the unit into the value.
void apply_scale_word(Quantity& quantity) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 5> scales{
      {{"hundred", "2"}, {"thousand", "3"}, {"million", "6"}, {"billion", "9"}, {"trillion", "12"}}};
  const std::string_view unit = quantity.unit;
  const std::string_view first_word = unit.substr(0, unit.find(' '));
  for (const auto& [word, zeros] : scales) {
    if (first_word != word) continue;
    quantity.value = quantity.value * Rational("10").power(Rational(zeros));
    quantity.unit = std::string(trimmed(unit.substr(word.size())));
    return;
  }
}

}  // namespace

std::optional<Quantity> read_quantity(std::string_view text) try {
  if (text.size() > max_text_size || !is_valid_utf8(text)) return std::nullopt;
  text = unwrapped(text);
  std::string unit = split_unit(text);
  Quantity quantity{.value = NumberReader(text).read(), .unit = std::move(unit)};
  apply_scale_word(quantity);
  return quantity;
} catch (const NotANumber&) {
  return std::nullopt;
}

bool same_quantity(const Quantity& left, const Quantity& right) try {
  if (!left.unit.empty() && !right.unit.empty()) return left.unit == right.unit && left.value == right.value;
  const auto as_share_equals = [](const Quantity& percentage, const Quantity& plain) {
    return percentage.unit == "%" && percentage.value == plain.value * Rational("100");
  };
  return left.value == right.value || as_share_equals(left, right) || as_share_equals(right, left);
} catch (const NotANumber&) {
  return false;
}

}  // namespace troupe
