#include "engines/text/jinja/printing.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <utility>

#include "engines/text/unicode/utf8.h"

namespace troupe::jinja {
namespace {

/// The shortest digits that read back the same, in Python's layout.
std::string float_text(double number) {
  if (std::isnan(number)) return "nan";
  const double size = std::abs(number);
  const bool fixed = size == 0 || (size >= 1e-4 && size < 1e16);
  std::array<char, 32> buffer{};
  const auto format = fixed ? std::chars_format::fixed : std::chars_format::scientific;
  std::string text(buffer.data(), std::to_chars(buffer.data(), buffer.data() + buffer.size(), number, format).ptr);
  return fixed && text.find('.') == std::string::npos ? text + ".0" : text;
}

void append_escape(std::string& out, char letter, char32_t code, unsigned digits) {
  out += {'\\', letter};
  while (digits-- > 0) out += "0123456789abcdef"[(code >> (4 * digits)) & 0xFU];
}

/// Escapes `code` with a backslash and a letter, if it is among `codes`.
bool append_short_escape(std::string& out, char32_t code, std::string_view codes, std::string_view letters) {
  const std::size_t index = code < 0x80 ? codes.find(static_cast<char>(code)) : std::string_view::npos;
  if (index != std::string_view::npos) out += {'\\', letters[index]};
  return index != std::string_view::npos;
}

bool is_printable(char32_t code) {
  const char group = *utf8proc_category_string(static_cast<utf8proc_int32_t>(code));
  return code == ' ' || (group != 'C' && group != 'Z');
}

void append_python_string(std::string& out, std::string_view text) {
  const bool double_quoted = text.find('\'') != std::string_view::npos && text.find('"') == std::string_view::npos;
  out += double_quoted ? '"' : '\'';
  for (; !text.empty(); text.remove_prefix(first_character(text).size)) {
    const char32_t code = first_character(text).code;
    if (append_short_escape(out, code, double_quoted ? "\\\n\r\t" : "\\\n\r\t'", "\\nrt'")) continue;
    if (is_printable(code)) {
      append_utf8(out, code);
    } else if (code < 0x100) {
      append_escape(out, 'x', code, 2);
    } else {
      append_escape(out, code < 0x10000 ? 'u' : 'U', code, code < 0x10000 ? 4 : 8);
    }
  }
  out += double_quoted ? '"' : '\'';
}

/// Python's `repr`.
void append_python(std::string& out, const Value& value) {
  const char* separator = "";
  if (value.is_string()) {
    append_python_string(out, value.string());
  } else if (value.is_list()) {
    const bool tuple = value.list_kind() == ListKind::tuple;
    out += tuple ? '(' : '[';
    for (const Value& item : value.items()) append_python(out += std::exchange(separator, ", "), item);
    out += !tuple ? "]" : value.length() == 1 ? ",)" : ")";
  } else if (value.is_dict()) {
    out += '{';
    for (const auto& [key, item] : value.entries()) {
      append_python(out += std::exchange(separator, ", "), key);
      append_python(out += ": ", item);
    }
    out += '}';
  } else {
    out += value.is_undefined() ? "Undefined" : value.is_none() ? "None" : to_text(value);
  }
}

class JsonWriter {
 public:
  JsonWriter(const JsonStyle& style, std::string& out) : style_(style), out_(out) {}

  void write(const Value& value, int depth) {
    if (value.is_string()) {
      write_string(value.string());
    } else if (value.is_list()) {
      write_members("[]", value.items(), depth, [&](const Value& item) { write(item, depth + 1); });
    } else if (value.is_dict()) {
      write_dict(value.entries(), depth);
    } else {
      out_ += scalar(value);
    }
  }

 private:
  static std::string scalar(const Value& value) {
    if (value.is_none()) return "null";
    if (value.is_bool()) return value.truthy() ? "true" : "false";
    if (!value.is_number()) value.reject("something that JSON can hold");
    if (std::isnan(value.number())) return "NaN";
    if (std::isinf(value.number())) return value.number() < 0 ? "-Infinity" : "Infinity";
    return to_text(value);
  }

  void write_dict(Entries entries, int depth) {
    if (style_.sort_keys) std::ranges::stable_sort(entries, std::less(), &Entries::value_type::first);
    write_members("{}", entries, depth, [&](const auto& entry) {
      write_string(entry.first.is_string() ? entry.first.string() : scalar(entry.first));
      out_ += style_.key_separator;
      write(entry.second, depth + 1);
    });
  }

  void write_members(std::string_view brackets, const auto& members, int depth, const auto& write_member) {
    out_ += brackets.front();
    for (const auto& member : members) {
      if (&member != &members.front()) out_ += style_.item_separator;
      break_line(depth + 1);
      write_member(member);
      check_size(out_.size());
    }
    if (!members.empty()) break_line(depth);
    out_ += brackets.back();
  }

  void break_line(int depth) {
    if (!style_.indent) return;
    out_ += '\n';
    for (; depth > 0; --depth) check_size((out_ += *style_.indent).size());
  }

  void write_string(std::string_view text) {
    out_ += '"';
    for (; !text.empty(); text.remove_prefix(first_character(text).size)) {
      const char32_t code = first_character(text).code;
      if (append_short_escape(out_, code, "\"\\\n\r\t\b\f", "\"\\nrtbf")) continue;
      if (code >= ' ' && (code <= '~' || !style_.ensure_ascii)) {
        append_utf8(out_, code);
      } else if (code < 0x10000) {
        append_escape(out_, 'u', code, 4);
      } else {
        append_escape(out_, 'u', 0xD800 + ((code - 0x10000) >> 10U), 4);
        append_escape(out_, 'u', 0xDC00 + (code & 0x3FFU), 4);
      }
    }
    out_ += '"';
  }

  const JsonStyle& style_;
  std::string& out_;
};

}  // namespace

std::string to_text(const Value& value) {
  if (value.is_string()) return value.string();
  if (!value.is_printable()) value.reject("something to print");
  if (value.is_undefined()) return {};
  if (value.is_none()) return "None";
  if (value.is_bool()) return value.truthy() ? "True" : "False";
  if (value.is_integer()) return std::to_string(value.integer());
  if (value.is_float()) return float_text(value.number());
  std::string out;
  append_python(out, value);
  return out;
}

std::string to_json(const Value& value, const JsonStyle& style) {
  std::string out;
  JsonWriter(style, out).write(value, 0);
  return out;
}

}  // namespace troupe::jinja
