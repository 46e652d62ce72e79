#include "engines/text/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "engines/support/error.h"
#include "engines/text/jinja/formatting.h"
#include "engines/text/jinja/object.h"
#include "engines/text/jinja/printing.h"
#include "engines/text/jinja/strings.h"
#include "engines/text/unicode/utf8.h"

namespace troupe::jinja {
namespace {

void check_overflow(bool overflowed) {
  if (overflowed) throw InputError("an integer grew beyond 64 bits");
}

std::int64_t power(std::int64_t base, std::int64_t exponent) {
  std::int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) check_overflow(__builtin_mul_overflow(result, base, &result));
    if (exponent > 1) check_overflow(__builtin_mul_overflow(base, base, &base));
  }
  return result;
}

std::int64_t calculate_integers(std::string_view symbol, std::int64_t left, std::int64_t right) {
  if (symbol == "**") return power(left, right);
  if (symbol == "//" || symbol == "%") {
    check_overflow(left == std::numeric_limits<std::int64_t>::min() && right == -1);
    // Python rounds down where C++ rounds towards zero.
    const bool adjust = left % right != 0 && (left < 0) != (right < 0);
    return symbol == "//" ? left / right - (adjust ? 1 : 0) : left % right + (adjust ? right : 0);
  }
  std::int64_t result = 0;
  check_overflow(symbol == "+"   ? __builtin_add_overflow(left, right, &result)
                 : symbol == "-" ? __builtin_sub_overflow(left, right, &result)
                                 : __builtin_mul_overflow(left, right, &result));
  return result;
}

double calculate_floats(std::string_view symbol, double left, double right) {
  if (symbol == "+") return left + right;
  if (symbol == "-") return left - right;
  if (symbol == "*") return left * right;
  if (symbol == "/") return left / right;
  if (symbol == "**") return std::pow(left, right);
  double remainder = std::fmod(left, right);
  if (remainder != 0 && (remainder < 0) != (right < 0)) remainder += right;
  return symbol == "%" ? std::copysign(remainder, right) : std::round((left - remainder) / right);
}

Value calculate_numbers(std::string_view symbol, const Value& left, const Value& right) {
  if ((symbol.starts_with('/') || symbol == "%") && right.number() == 0) throw InputError("division by zero");
  const bool fractional = symbol == "/" || (symbol == "**" && right.number() < 0);
  if (left.is_integer() && right.is_integer() && !fractional) {
    return calculate_integers(symbol, left.integer(), right.integer());
  }
  return calculate_floats(symbol, left.number(), right.number());
}

Value concatenate(const Value& left, const Value& right) {
  if (left.is_list()) {
    Items items = left.items();
    items.insert(items.end(), right.items().begin(), right.items().end());
    return {std::move(items), left.list_kind()};
  }
  if (!left.is_markup() && !right.is_markup()) return left.string() + right.string();
  const auto escaped = [](const Value& text) { return text.is_markup() ? text.string() : escape_html(text.string()); };
  return Value::markup(escaped(left) + escaped(right));
}

template <typename Sequence>
Sequence repeated(const Sequence& sequence, std::int64_t times) {
  Sequence result;
  for (; times > 0 && !sequence.empty(); --times) {
    result.insert(result.end(), sequence.begin(), sequence.end());
    check_size(result.size() * sizeof(sequence.front()));
  }
  return result;
}

Value repeat(const Value& sequence, const Value& times) {
  if (sequence.is_string()) return repeated(sequence.string(), times.integer());
  return {repeated(sequence.items(), times.integer()), sequence.list_kind()};
}

bool contains(const Value& container, const Value& item) {
  if (container.is_string()) return container.string().find(item.string()) != std::string::npos;
  if (container.is_dict()) return find_entry(container.entries(), item) != nullptr;
  return !container.is_undefined() && std::ranges::find(container.items(), item) != container.items().end();
}

/// Calls `take` with each index that Python's slice selects.
void for_each_index(std::int64_t size, const Value& start, const Value& stop, const Value& step, const auto& take) {
  const std::int64_t stride = step.is_none() ? 1 : std::clamp(step.integer(), -size - 1, size + 1);
  if (stride == 0) throw InputError("a slice's step cannot be zero");
  const std::int64_t lowest = stride > 0 ? 0 : -1;
  const std::int64_t highest = lowest + size;
  const auto bound = [&](const Value& given, std::int64_t fallback) {
    if (given.is_none()) return fallback;
    return std::clamp(given.integer() + (given.integer() < 0 ? size : 0), lowest, highest);
  };
  const std::int64_t end = bound(stop, stride > 0 ? highest : lowest);
  for (auto index = bound(start, stride > 0 ? lowest : highest); stride > 0 ? index < end : index > end;
       index += stride) {
    take(static_cast<std::size_t>(index));
  }
}

Value slice_string(std::string_view text, const Value& start, const Value& stop, const Value& step) {
  std::vector<std::uint32_t> offsets = {0};
  while (offsets.back() < text.size()) {
    offsets.push_back(offsets.back() + static_cast<std::uint32_t>(first_character(text.substr(offsets.back())).size));
  }
  std::string result;
  for_each_index(std::ssize(offsets) - 1, start, stop, step, [&](std::size_t index) {
    result += text.substr(offsets[index], offsets[index + 1] - offsets[index]);
  });
  return result;
}

}  // namespace

Value calculate(std::string_view symbol, const Value& left, const Value& right) {
  const auto is_sequence = [](const Value& value) { return value.is_string() || value.is_list(); };
  if (symbol == "~") return to_text(left) + to_text(right);
  if (symbol == "+" && is_sequence(left)) return concatenate(left, right);
  if (symbol == "*" && is_sequence(left)) return repeat(left, right);
  if (symbol == "*" && is_sequence(right)) return repeat(right, left);
  if (symbol == "%" && left.is_string()) return interpolate(left.string(), right);
  if (!left.is_number()) left.reject("something to apply '" + std::string(symbol) + "' to");
  return calculate_numbers(symbol, left, right);
}

bool compare(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "==") return left == right;
  if (symbol == "!=") return left != right;
  if (symbol.ends_with("in")) return contains(right, left) == (symbol == "in");
  return (symbol.starts_with('<') ? left < right : right < left) || (symbol.ends_with('=') && left == right);
}

Value get_item(const Value& container, const Value& key) {
  if (container.is_undefined()) container.reject("something that holds '" + to_text(key) + "'");
  if (container.is_object() && key.is_string()) return container.object().attribute(key.string());
  if (container.is_dict()) {
    if (const Value* found = find_entry(container.entries(), key)) return *found;
  } else if (key.is_integer() && (container.is_list() || container.is_string())) {
    const std::int64_t size = container.length();
    const std::int64_t index = key.integer() + (key.integer() < 0 ? size : 0);
    if (index >= 0 && index < size) {
      return container.is_list() ? container.items()[index] : get_slice(container, index, index + 1, nullptr);
    }
  }
  return Value::undefined(key.is_none() ? "None" : to_text(key));
}

Value get_slice(const Value& container, const Value& start, const Value& stop, const Value& step) {
  if (container.is_string()) return slice_string(container.string(), start, stop, step);
  const Items& all = container.items();
  Items items;
  for_each_index(std::ssize(all), start, stop, step, [&](std::size_t index) { items.push_back(all[index]); });
  return {std::move(items), container.list_kind()};
}

}  // namespace troupe::jinja
