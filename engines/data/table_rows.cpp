#include "engines/data/table_rows.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "engines/data/json_text.h"
#include "engines/data/key_names.h"
#include "engines/support/error.h"
#include "engines/text/regex.h"
#include "engines/text/utf8.h"

namespace troupe {
namespace {

constexpr std::size_t header_bytes = 1U << 20U;
constexpr std::size_t header_records = 30;

struct Record {
  std::size_t line = 0;
  std::vector<std::string> cells;
  std::string trouble;

  [[nodiscard]] std::size_t filled() const {
    return std::ranges::count_if(cells, [](const std::string& cell) { return !unpadded(cell).empty(); });
  }
};

class RecordReader {
 public:
  RecordReader(TextStream& text, char separator) : text_(text), separator_(separator) {}

  /// For a file written as `a, b, c`.
  void drop_leading_spaces() { drops_spaces_ = true; }

  bool next(Record& record) {
    if (text_.peek() == TextStream::end) return false;
    record = {.line = text_.line()};
    bytes_ = 0;
    do {
      if (record.cells.size() == max_row_keys) {
        throw InputError(fmt::format("line {} has more than {} cells; remove columns", record.line, max_row_keys));
      }
      read_cell(record.cells.emplace_back(), record);
    } while (text_.take() == separator_);
    return true;
  }

 private:
  bool at_cell_end() {
    const int byte = text_.peek();
    return byte == separator_ || byte == '\n' || byte == '\r' || byte == TextStream::end;
  }

  void keep(std::string& cell, const Record& record) {
    cell += static_cast<char>(text_.take());
    limit_row(++bytes_, record.line);
  }

  void read_cell(std::string& cell, Record& record) {
    while (text_.peek() == ' ') keep(cell, record);
    if (drops_spaces_) cell.clear();
    if (text_.peek() == '"' && read_quoted(cell, record)) return;
    while (!at_cell_end()) keep(cell, record);
  }

  /// False if the quotes turn out to be part of the text, as in: "Hi," he said. `cell` then holds what was read.
  bool read_quoted(std::string& cell, Record& record) {
    std::string inner;
    text_.take();
    for (;; keep(inner, record)) {
      if (text_.peek() == TextStream::end) {
        throw InputError(fmt::format("a quote in the row on line {} is never closed; close it", record.line));
      }
      if (text_.peek() != '"') continue;
      text_.take();
      if (text_.peek() != '"') break;
    }
    std::string after;
    while (text_.peek() == ' ') keep(after, record);
    if (at_cell_end()) {
      cell = std::move(inner);
      return true;
    }
    if (inner.find_first_of({separator_, '\n'}) != std::string::npos || inner.ends_with('\\')) {
      record.trouble = fmt::format(
          R"(text follows a closing quote on line {}; close each quoted cell, and write a quote in one as "")",
          text_.line());
    }
    cell += '"' + inner + '"' + after;
    return false;
  }

  TextStream& text_;
  char separator_;
  bool drops_spaces_ = false;
  std::size_t bytes_ = 0;
};

struct Layout {
  char separator;
  std::size_t header_line = 0;
};

/// The plain names of the columns that may be read.
std::set<std::string> wanted_names(const DataSettings& settings) {
  std::set<std::string> names{plain_name(settings.prompt_key), plain_name(settings.label_key),
                              plain_name(settings.messages_key), plain_name(settings.completion_key), "text"};
  static const Regex printed(R"(\{\{[-+\s]*(\w+))");
  const std::string source = settings.prompt_template.value_or("");
  printed.for_each_match(source, [&](const RegexMatch& match) { names.insert(plain_name(*match.groups[1])); });
  return names;
}

/// The header is the first line with the most of the wanted keys. If none has any, it is the first with several cells.
Layout find_layout(const std::string& sample, char usual_separator, const DataSettings& settings) {
  const std::set<std::string> wanted = wanted_names(settings);
  const auto is_wanted = [&](const std::string& cell) { return wanted.contains(plain_name(cell)); };
  Layout layout{usual_separator};
  std::tuple<std::size_t, bool, std::ptrdiff_t, std::size_t> best{0, false, -std::ssize(sample) - 1, 0};
  for (const char separator : {usual_separator, ',', '\t', ';', '|'}) {
    TextStream text(string_source(sample));
    RecordReader reader(text, separator);
    try {
      Record record;
      for (std::size_t count = 0; count < header_records && reader.next(record); ++count) {
        if (record.filled() == 0) continue;
        const bool hint = record.cells[0].starts_with("sep=") || record.cells[0].starts_with('#');
        const decltype(best) merit{static_cast<std::size_t>(std::ranges::count_if(record.cells, is_wanted)),
                                   !hint && record.filled() > 1, -static_cast<std::ptrdiff_t>(record.line),
                                   record.filled()};
        if (merit <= best) continue;
        best = merit;
        layout = {separator, record.line};
      }
    } catch (const InputError&) {
      continue;  // The sample may end inside a cell. A real mistake is met again when the rows are read.
    }
  }
  return layout;
}

std::vector<std::string> column_names(const Record& header) {
  std::vector<std::string> names;
  std::set<std::string> seen;
  for (const std::string& cell : header.cells) {
    if (!is_valid_utf8(cell)) throw InputError("is not UTF-8 text; save it as CSV UTF-8");
    const std::string& name = names.emplace_back(unpadded(cell));
    if (!name.empty() && !seen.insert(name).second) {
      throw InputError(fmt::format("the header on line {} names '{}' twice; rename one", header.line, name));
    }
  }
  return names;
}

bool has_decimal_comma(const std::string& cell) {
  static const Regex number(R"(^\s*[-+]?\d[\d.]*,\d+\s*$)");
  return is_valid_utf8(cell) && number.search(cell).has_value();
}

RawRow to_row(const Record& record, const std::vector<std::string>& names, char separator,
              const DataSettings& settings) {
  RawRow row{.line = record.line, .json = "{", .trouble = record.trouble};
  const auto complain = [&](std::string trouble) {
    if (row.trouble.empty()) row.trouble = std::move(trouble);
  };
  for (std::size_t column = 0; column < record.cells.size(); ++column) {
    const std::string& cell = record.cells[column];
    if (column >= names.size() && !unpadded(cell).empty()) {
      complain(fmt::format("{} cells under a header of {}; put double quotes around text that holds {}",
                           record.cells.size(), names.size(),
                           separator == '\t' ? "a tab" : fmt::format("'{}'", separator)));
    }
    if (column >= names.size() || names[column].empty()) continue;
    if (separator == ';' && same_name(names[column], settings.label_key) && has_decimal_comma(cell)) {
      complain(
          fmt::format("the label {} may have a decimal comma; write a decimal point and no other separator", cell));
    }
    if (row.json.size() > 1) row.json += ',';
    append_json_string(row.json, names[column]);
    row.json += ':';
    cell.empty() ? void(row.json += "null") : append_json_string(row.json, cell);
  }
  row.json += '}';
  return row;
}

}  // namespace

void read_table_rows(TextStream& text, char usual_separator, const DataSettings& settings, const RowVisitor& visit) {
  const std::string sample(text.ahead(header_bytes));
  if (sample.find('\0') != std::string::npos)
    throw InputError("is not text; give JSON Lines, JSON, CSV, TSV or Parquet");
  const Layout layout = find_layout(sample, usual_separator, settings);
  while (text.line() < layout.header_line && text.take() != TextStream::end) {
  }
  RecordReader reader(text, layout.separator);
  Record header;
  if (!reader.next(header)) return;
  const std::vector<std::string> names = column_names(header);
  if (header.cells.size() > 1 && header.cells[1].starts_with(' ')) reader.drop_leading_spaces();
  for (Record record; reader.next(record);) {
    // Files that were joined repeat their header.
    const bool repeats_header = names.size() > 1 && std::ranges::equal(record.cells, names, same_name);
    const bool is_fence = record.cells.size() == 1 && record.cells[0] == "```";
    if (record.filled() > 0 && !repeats_header && !is_fence) visit(to_row(record, names, layout.separator, settings));
  }
}

}  // namespace troupe
