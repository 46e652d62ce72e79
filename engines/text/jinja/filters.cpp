#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <optional>

#include "engines/support/error.h"
#include "engines/text/jinja/builtins.h"
#include "engines/text/jinja/operators.h"
#include "engines/text/jinja/printing.h"
#include "engines/text/jinja/strings.h"

namespace troupe::jinja {
namespace {

Value like(const Value& original, std::string text) {
  return original.is_markup() ? Value::markup(std::move(text)) : Value(std::move(text));
}

std::string unchanged(std::string_view text) {
  return std::string(text);
}

/// Unlike Python's `str.title`, the filter starts a word only after a space, a hyphen or an opening bracket.
std::string title_words(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::size_t size = std::min(text.find_first_of("-({[< \t\n\r\f\v"), text.size() - 1) + 1;
    result += capitalize(text.substr(0, size));
    text.remove_prefix(size);
  }
  return result;
}

template <auto convert>
Value converted(const Value& subject, const Arguments& arguments) {
  arguments.expect_none();
  return like(subject, convert(to_text(subject)));
}

Value trimmed(const Value& subject, const Arguments& arguments) {
  const Value text = to_text(subject);
  return like(subject, find_method(text, "strip")(text, arguments).string());
}

Value replaced(const Value& subject, const Arguments& arguments) {
  const auto [old, fresh, limit] = arguments.bind({{"old"}, {"new"}, {"count", nullptr}});
  return replace(to_text(subject), to_text(old), to_text(fresh), limit.is_none() ? -1 : limit.integer());
}

Value marked_safe(const Value& subject, const Arguments& arguments) {
  arguments.expect_none();
  return Value::markup(to_text(subject));
}

Value escaped(const Value& subject, const Arguments& arguments) {
  arguments.expect_none();
  return subject.is_markup() ? subject : Value::markup(escape_html(to_text(subject)));
}

Value formatted(const Value& subject, const Arguments& arguments) {
  if (!arguments.named.empty()) return calculate("%", to_text(subject), arguments.named);
  return calculate("%", to_text(subject), Value(arguments.positional, ListKind::tuple));
}

std::string indentation(const Value& width) {
  return width.is_string() ? width.string() : calculate("*", " ", width).string();
}

Value indented(const Value& subject, const Arguments& arguments) {
  const auto [width, first, blank] = arguments.bind({{"width", 4}, {"first", false}, {"blank", false}});
  const std::string margin = indentation(width);
  const std::string text = subject.string() + "\n";
  std::string result = first.truthy() ? margin : "";
  for (bool later = false; const std::string_view line : split_lines(text)) {
    if (std::exchange(later, true)) result.append("\n").append(blank.truthy() || !line.empty() ? margin : "");
    check_size(result.append(line).size());
  }
  return like(subject, std::move(result));
}

Value as_json(const Value& subject, const Arguments& arguments) {
  const auto [ensure_ascii, indent, separators, sort_keys] =
      arguments.bind({{"ensure_ascii", false}, {"indent", nullptr}, {"separators", nullptr}, {"sort_keys", false}});
  JsonStyle style{.ensure_ascii = ensure_ascii.truthy(), .sort_keys = sort_keys.truthy()};
  if (!indent.is_none()) {
    style.indent = indentation(indent);
    style.item_separator = ",";
  }
  if (!separators.is_none()) {
    style.item_separator = get_item(separators, 0).string();
    style.key_separator = get_item(separators, 1).string();
  }
  return to_json(subject, style);
}

Value or_default(const Value& subject, const Arguments& arguments) {
  const auto [fallback, if_false] = arguments.bind({{"default_value", ""}, {"boolean", false}});
  return subject.is_undefined() || (if_false.truthy() && !subject.truthy()) ? fallback : subject;
}

template <typename Number>
std::optional<Number> parse_number(const Value& subject) {
  if (subject.is_undefined()) subject.reject("a number");
  if (!subject.is_string()) return std::nullopt;
  std::string_view text = strip(subject.string());
  if (text.starts_with('+')) text.remove_prefix(1);
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

std::optional<double> read_float(const Value& subject) {
  return subject.is_number() ? subject.number() : parse_number<double>(subject);
}

Value as_float(const Value& subject, const Arguments& arguments) {
  const Value fallback = arguments.only("default", 0.0);
  const auto number = read_float(subject);
  return number ? Value(*number) : fallback;
}

Value as_integer(const Value& subject, const Arguments& arguments) {
  Value fallback = arguments.only("default", 0);
  if (subject.is_integer()) return subject.integer();
  if (const auto whole = parse_number<std::int64_t>(subject)) return *whole;
  const auto number = read_float(subject);
  if (!number || !std::isfinite(*number)) return fallback;
  if (std::abs(*number) >= 0x1p63) throw InputError("the number is too large for an integer");
  return static_cast<std::int64_t>(*number);
}

Value rounded(const Value& subject, const Arguments& arguments) {
  const auto [precision, method] = arguments.bind({{"precision", 0}, {"method", "common"}});
  const auto digits = static_cast<int>(std::clamp<std::int64_t>(precision.integer(), -300, 300));
  const double number = subject.number();
  const double scale = std::pow(10.0, std::abs(digits));
  if (method.string() != "common") {
    if (method.string() != "ceil" && method.string() != "floor") throw InputError("round by common, ceil or floor");
    const double factor = std::pow(10.0, digits);
    return (method.string() == "ceil" ? std::ceil(number * factor) : std::floor(number * factor)) / factor;
  }
  if (digits < 0) {
    const Value result = std::nearbyint(number / scale) * scale;
    return subject.is_integer() ? as_integer(result, {}) : result;
  }
  // Python rounds the exact decimal expansion, as printing does. Scaling would round twice.
  return subject.is_integer() ? Value(subject.integer()) : as_float(fmt::format("{:.{}f}", number, digits), {});
}

Value absolute(const Value& subject, const Arguments& arguments) {
  arguments.expect_none();
  return calculate("*", subject, std::signbit(subject.number()) ? -1 : 1);
}

}  // namespace

Value apply_filter(const std::string& name, const Value& subject, const Arguments& arguments) {
  static const std::map<std::string_view, Builtin> filters = {{"abs", absolute},
                                                              {"capitalize", converted<capitalize>},
                                                              {"d", or_default},
                                                              {"default", or_default},
                                                              {"e", escaped},
                                                              {"escape", escaped},
                                                              {"float", as_float},
                                                              {"format", formatted},
                                                              {"indent", indented},
                                                              {"int", as_integer},
                                                              {"lower", converted<lower>},
                                                              {"replace", replaced},
                                                              {"round", rounded},
                                                              {"safe", marked_safe},
                                                              {"string", converted<unchanged>},
                                                              {"title", converted<title_words>},
                                                              {"tojson", as_json},
                                                              {"trim", trimmed},
                                                              {"upper", converted<upper>}};
  const auto found = filters.find(name);
  const Builtin filter = found == filters.end() ? find_list_filter(name) : found->second;
  if (filter == nullptr) throw InputError("the filter '" + name + "' is not supported");
  return filter(subject, arguments);
}

}  // namespace troupe::jinja
