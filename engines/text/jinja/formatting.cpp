#include "engines/text/jinja/formatting.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "engines/support/error.h"
#include "engines/text/jinja/builtins.h"
#include "engines/text/jinja/operators.h"
#include "engines/text/jinja/printing.h"
#include "engines/text/unicode/regex.h"
#include "engines/text/unicode/utf8.h"

namespace troupe::jinja {
namespace {

struct FormatSpecification {
  std::string fill;
  char align = 0;  ///< `=` pads between a number's sign and its digits.
  std::string sign;
  std::size_t width = 0;
  std::string grouping;
  std::optional<int> precision;
  char type = 0;
};

[[noreturn]] void refuse_format(std::string_view format) {
  throw InputError(fmt::format("the format '{}' is not supported for its value", format));
}

FormatSpecification parse_specification(std::string_view text) {
  static const Regex form(R"(^(?:(.)?([<>^]))?([-+ ])?(0)?([0-9]{1,4})?([,_])?(?:\.([0-9]{1,3}))?([sdxXofFeEgG%])?$)");
  const std::optional<RegexMatch> match = form.search(text);
  if (!match) refuse_format(text);
  const auto part = [&](std::size_t index) { return std::string(match->groups[index].value_or("")); };
  const bool zeros = !part(4).empty();
  FormatSpecification parsed{.fill = part(1),
                             .align = part(2)[0],
                             .sign = part(3) == "-" ? "" : part(3),
                             .width = std::stoul("0" + part(5)),
                             .grouping = part(6),
                             .type = part(8)[0]};
  if (parsed.fill.empty()) parsed.fill = zeros ? "0" : " ";
  if (parsed.align == 0 && zeros) parsed.align = '=';
  if (!part(7).empty()) parsed.precision = std::stoi(part(7));
  if (zeros && !parsed.grouping.empty()) refuse_format(text);
  return parsed;
}

/// The number's digits, with a minus sign if it is negative.
std::string number_digits(const Value& number, const FormatSpecification& format) {
  if (format.type == 0) return to_text(number.is_bool() ? Value(number.integer()) : number);
  if (std::string_view("dxXo").find(format.type) != std::string_view::npos) {
    return fmt::format(fmt::runtime(std::string("{:") + format.type + "}"), number.integer());
  }
  const int precision = format.precision.value_or(6);
  if (format.type == '%') return fmt::format("{:.{}f}%", 100 * number.number(), precision);
  return fmt::format(fmt::runtime(std::string("{:.{}") + format.type + "}"), number.number(), precision);
}

std::string padded(const std::string& sign, const std::string& body, const FormatSpecification& format, char align) {
  const std::size_t missing = format.width - std::min(format.width, sign.size() + count_characters(body));
  const auto fill = [&](std::size_t count) {
    return calculate("*", format.fill, static_cast<std::int64_t>(count)).string();
  };
  if (align == '=') return sign + fill(missing) + body;
  const std::size_t before = align == '>' ? missing : align == '^' ? missing / 2 : 0;
  return fill(before) + sign + body + fill(missing - before);
}

}  // namespace

std::string format_value(const Value& value, std::string_view specification) {
  if (specification.empty()) return to_text(value);
  const FormatSpecification format = parse_specification(specification);
  if (value.is_string() && (format.type == 0 || format.type == 's')) {
    const Value shown = format.precision ? get_slice(value, 0, *format.precision, nullptr) : value;
    return padded("", shown.string(), format, format.align == 0 || format.align == '=' ? '<' : format.align);
  }
  if (!value.is_number()) value.reject("a number");
  if (format.type == 's' || (format.type == 0 && format.precision)) refuse_format(specification);
  std::string digits = number_digits(value, format);
  const bool negative = digits.starts_with('-');
  if (negative) digits.erase(0, 1);
  for (std::size_t at = std::min(digits.find_first_not_of("0123456789"), digits.size()); at > 3;) {
    digits.insert(at -= 3, format.grouping);
  }
  return padded(negative ? "-" : format.sign, digits, format, format.align == 0 ? '>' : format.align);
}

std::string interpolate(std::string_view pattern, const Value& values) {
  static const Regex field(R"(%(?:\((\w+)\))?([-+ 0]*)([0-9]*)(\.[0-9]+)?((?s).?))");
  const Items items = values.is_list() && values.list_kind() == ListKind::tuple ? values.items() : Items{values};
  std::string result;
  std::size_t used = 0;
  std::size_t done = 0;
  field.for_each_match(pattern, [&](const RegexMatch& match) {
    const auto part = [&](std::size_t index) { return std::string(match.groups[index].value_or("")); };
    const auto flag = [&](const char* sign) { return part(2).find(sign) == std::string::npos ? "" : sign; };
    result += pattern.substr(done, match.begin - done);
    done = match.end;
    if (part(0) == "%%") {
      result += '%';
      return;
    }
    const std::string type = part(5) == "i" ? "d" : part(5);
    if (type.empty() || type == "%" || (type == "d" && !part(4).empty())) refuse_format(part(0));
    if (part(1).empty() && used == items.size()) throw InputError("the format has more fields than values");
    Value item = part(1).empty() ? items[used++] : get_item(values, part(1));
    if (item.is_undefined() && !part(1).empty()) item.reject("something to format");
    if (type == "s") item = to_text(item);
    if (type == "d" && item.is_float()) item = apply_filter("int", item, {});
    const bool left = *flag("-") != 0;
    const bool zeros = *flag("0") != 0 && !left && type != "s";
    std::string specification = left ? "<" : zeros ? "" : ">";
    specification.append(*flag("+") != 0 ? "+" : flag(" ")).append(zeros ? "0" : "");
    result += format_value(item, specification.append(part(3)).append(part(4)).append(type));
    check_size(result.size());
  });
  if (used < items.size() && !values.is_dict()) throw InputError("the format has fewer fields than values");
  return result.append(pattern.substr(done));
}

}  // namespace troupe::jinja
