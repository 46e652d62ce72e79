#include "engines/data/json_rows.h"

#include <spdlog/fmt/fmt.h>

#include <utility>

#include "engines/data/key_names.h"
#include "engines/support/error.h"

namespace troupe {
namespace {

bool is_blank(int byte) {
  return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n';
}

void skip_blanks(TextStream& text) {
  while (is_blank(text.peek())) text.take();
}

void read_lines(TextStream& text, const RowVisitor& visit) {
  for (skip_blanks(text); text.peek() != TextStream::end; skip_blanks(text)) {
    RawRow row{.line = text.line()};
    for (std::string_view piece = text.take_within_line(); !piece.empty(); piece = text.take_within_line()) {
      row.json += piece;
      limit_row(row.json.size(), row.line);
    }
    if (!unpadded(row.json).empty()) visit(std::move(row));
  }
}

/// Takes one value, which ends with its last bracket, or else before a comma or a closing bracket.
RawRow take_value(TextStream& text) {
  RawRow row{.line = text.line()};
  std::size_t depth = 0;
  bool in_string = false;
  bool escaped = false;
  for (int byte = text.peek(); byte != TextStream::end; byte = text.peek()) {
    if (!in_string && depth == 0 && !row.json.empty() && (byte == ',' || byte == ']')) break;
    row.json += static_cast<char>(text.take());
    limit_row(row.json.size(), row.line);
    if (std::exchange(escaped, false)) continue;
    escaped = in_string && byte == '\\';
    if (byte == '"') in_string = !in_string;
    if (in_string) continue;
    if (byte == '{' || byte == '[') ++depth;
    if ((byte != '}' && byte != ']') || depth == 0) continue;
    if (--depth == 0) break;
  }
  return row;
}

void read_array(TextStream& text, std::size_t& items, const RowVisitor& visit) {
  text.take();
  for (skip_blanks(text); text.peek() != ']'; skip_blanks(text)) {
    if (text.peek() == TextStream::end) {
      throw InputError(
          fmt::format("ends inside its JSON array, after row {}; if it was cut short, copy it again, and "
                      "otherwise look for a missing quote or bracket",
                      items));
    }
    RawRow row = take_value(text);
    row.item = ++items;
    visit(std::move(row));
    skip_blanks(text);
    if (text.peek() == ',') text.take();
  }
  text.take();
}

/// Whether the first line leaves its object open at a place where a formatter would break it.
bool is_indented(std::string_view start) {
  std::string_view line = start.substr(0, start.find_first_of("\r\n"));
  if (line.size() == start.size()) return false;
  line = line.substr(0, line.find_last_not_of(" \t") + 1);
  return line.ends_with('{') || line.ends_with('[');
}

}  // namespace

const char* read_json_rows(TextStream& text, const RowVisitor& visit) {
  constexpr std::size_t sample_bytes = 256;
  skip_blanks(text);
  if (text.peek() != '[' && !is_indented(text.ahead(sample_bytes))) {
    read_lines(text, visit);
    return "JSON Lines";
  }
  for (std::size_t items = 0; text.peek() != TextStream::end; skip_blanks(text)) {
    if (text.peek() == '[') {
      read_array(text, items, visit);
    } else {
      visit(take_value(text));
      if (text.peek() == ',') text.take();
    }
  }
  return "JSON";
}

}  // namespace troupe
