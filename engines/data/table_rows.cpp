#include "engines/data/table_rows.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include "engines/data/json_text.h"
#include "engines/data/key_names.h"
#include "engines/support/error.h"
#include "engines/text/jinja/strings.h"
#include "engines/text/unicode/regex.h"
#include "engines/text/unicode/utf8.h"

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
  std::ptrdiff_t wanted_cells = 0;
};

/// The first of the top lines that `is_header` accepts when it is cut at `separator`. Its line is 0 if there is none.
Record find_header(const std::string& sample, char separator, const auto& is_header) try {
  TextStream text(string_source(sample));
  RecordReader reader(text, separator);
  Record record;
  for (std::size_t count = 0; count < header_records && reader.next(record); ++count) {
    if (is_header(record)) return record;
  }
  return {};
} catch (const InputError&) {
  return {};  // The sample may end inside a cell. A real mistake is met again when the rows are read.
}

std::set<std::string> wanted_names(const DataSettings& settings) {
  std::set<std::string> wanted = names_in_use(settings);
  wanted.insert({"text", "conversations"});
  return wanted;
}

/// NumPy writes its header as a comment, whose mark is no part of the first name.
std::string_view without_comment_mark(std::string_view cell, const std::set<std::string>& wanted) {
  return cell.starts_with("# ") && wanted.contains(plain_name(cell.substr(2))) ? cell.substr(2) : cell;
}

/// The header is the first line that names a column in use, so no data row below it can be mistaken for it. A comment
/// line is the header only if it names more such columns. Failing both, the header is the first line with several
/// cells, whose names the missing-key error then lists.
Layout find_layout(const std::string& sample, char usual_separator, const std::set<std::string>& wanted) {
  const auto wanted_cells = [&](const Record& record) {
    return std::ranges::count_if(record.cells, [&](const std::string& cell) {
      return wanted.contains(plain_name(without_comment_mark(cell, wanted)));
    });
  };
  const auto first_line = [&](bool comment, bool by_name) {
    Layout layout{usual_separator};
    std::pair<std::ptrdiff_t, std::size_t> best;
    for (const char separator : {usual_separator, ',', '\t', ';', '|'}) {
      const Record header = find_header(sample, separator, [&](const Record& record) {
        return record.cells[0].starts_with("# ") == comment &&
               (by_name ? wanted_cells(record) > 0 : record.filled() > 1);
      });
      const std::pair cells{wanted_cells(header), header.filled()};
      const bool earlier = layout.header_line == 0 || header.line < layout.header_line;
      const bool wider = header.line == layout.header_line && cells > best;
      if (header.line == 0 || (!earlier && !wider)) continue;
      best = cells;
      layout = {separator, header.line, cells.first};
    }
    return layout;
  };
  const Layout named = first_line(/*comment=*/false, /*by_name=*/true);
  const Layout commented = first_line(/*comment=*/true, /*by_name=*/true);
  const bool comes_first = named.header_line == 0 || commented.header_line < named.header_line;
  if (comes_first && commented.wanted_cells > named.wanted_cells) return commented;
  return named.header_line > 0 ? named : first_line(/*comment=*/false, /*by_name=*/false);
}

std::string separator_name(char separator) {
  return separator == '\t' ? "a tab" : fmt::format("'{}'", separator);
}

/// A cell that starts with a stray quote runs on to the next one, such as an inch mark, and swallows the rows between.
/// The sign is that every line of the record would be a whole row by itself.
bool swallows_rows(const Record& record, std::size_t columns, char separator) {
  const auto is_open = [&](const std::string& cell) {
    const bool is_prose = separator != '\t' && cell.find(std::string{separator, ' '}) != std::string::npos;
    return cell.find('\n') != std::string::npos && cell.find(separator) != std::string::npos &&
           cell.find('"') == std::string::npos && !is_prose;
  };
  if (std::ranges::none_of(record.cells, is_open)) return false;
  std::string joined;
  for (const std::string& cell : record.cells) joined.append(cell) += separator;
  joined.pop_back();
  return std::ranges::all_of(jinja::split(joined, "\n", -1), [&](std::string_view line) {
    return line.empty() || (line.front() != separator && line.back() != separator &&
                            std::cmp_equal(std::ranges::count(line, separator) + 1, columns));
  });
}

/// Why a record is not one row of the table. Empty if it is.
std::string why_no_row(const Record& record, const std::vector<std::string>& names, char separator) {
  const auto is_rule = [](const std::string& cell) { return cell.find_first_not_of("`-: \x1a") == std::string::npos; };
  if (names.size() > 1 && std::ranges::equal(record.cells, names, same_name)) {
    return "repeats the header, as files that were joined do; remove the line, or list the files";
  }
  if (std::ranges::all_of(record.cells, is_rule)) return "is a Markdown fence, a rule or an end mark; remove the line";
  if (!swallows_rows(record, names.size(), separator)) return "";
  return R"(a quote here is closed only on a later line, and the lines between look like rows; put a cell that starts )"
         R"(with a quote in quotes, and double its own, or save the file as JSON Lines)";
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

/// Semicolon separators imply a locale with decimal commas. Tabs do not, so there 1,234 has a thousands separator.
bool has_decimal_comma(const std::string& cell, char separator) {
  static const Regex number(R"(^\s*[-+]?\d[\d.\h]*,\d+\s*$)");
  static const Regex thousands(R"(^\s*[-+]?[1-9]\d{0,2},\d{3}\s*$)");
  if ((separator != ';' && separator != '\t') || !is_valid_utf8(cell) || !number.search(cell)) return false;
  return separator == ';' || !thousands.search(cell);
}

/// Whether a table's last record is a spreadsheet's row of totals.
bool is_row_of_totals(const Record& record) {
  static const Regex number(R"(^\s*[-+]?\d[\d.,\h]*$)");
  const auto is_title = [](const std::string& cell) {
    const std::string name = plain_name(cell);
    return name == "total" || name == "total:" || name == "totals" || name == "grand_total";
  };
  const auto is_number = [](const std::string& cell) { return is_valid_utf8(cell) && number.search(cell).has_value(); };
  const auto is_other = [&](const std::string& cell) { return !unpadded(cell).empty() && !is_number(cell); };
  return std::ranges::any_of(record.cells, is_title) && std::ranges::count_if(record.cells, is_other) == 1 &&
         record.filled() > 1;
}

RawRow to_row(const Record& record, const std::vector<std::string>& names, char separator,
              const DataSettings& settings) {
  RawRow row{.line = record.line, .json = "{", .trouble = record.trouble};
  const auto complain = [&](std::string trouble) {
    if (row.trouble.empty()) row.trouble = std::move(trouble);
  };
  complain(why_no_row(record, names, separator));
  for (std::size_t column = 0; column < record.cells.size(); ++column) {
    const std::string& cell = record.cells[column];
    if (column >= names.size() && !unpadded(cell).empty()) {
      complain(fmt::format("{} cells under a header of {}; put double quotes around text that holds {}",
                           record.cells.size(), names.size(), separator_name(separator)));
    }
    if (column >= names.size() || names[column].empty()) continue;
    if (same_name(names[column], settings.label_key) && has_decimal_comma(cell, separator)) {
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

std::string describe_table(char separator, const Record& header, const std::vector<std::string>& names) {
  constexpr std::size_t most_names = 20;
  std::string text = fmt::format("{}, separated by {}, with the header on line {}: ", separator == '\t' ? "TSV" : "CSV",
                                 separator_name(separator), header.line);
  for (std::size_t column = 0; column < std::min(names.size(), most_names); ++column) {
    if (column > 0) text += ", ";
    append_json_string(text, names[column]);
  }
  return names.size() > most_names ? text + ", ..." : text;
}

}  // namespace

std::string read_table_rows(TextStream& text, char usual_separator, const DataSettings& settings,
                            const RowVisitor& visit) {
  const std::string sample(text.ahead(header_bytes));
  const std::set<std::string> wanted = wanted_names(settings);
  const Layout layout = find_layout(sample, usual_separator, wanted);
  while (text.line() < layout.header_line && text.take() != TextStream::end) {
  }
  RecordReader reader(text, layout.separator);
  Record header;
  if (!reader.next(header)) return "empty";
  header.cells[0] = std::string(without_comment_mark(header.cells[0], wanted));
  const std::vector<std::string> names = column_names(header);
  if (header.cells.size() > 1 && header.cells[1].starts_with(' ')) reader.drop_leading_spaces();
  Record last;
  for (Record record; reader.next(record);) {
    if (record.filled() == 0) continue;
    if (last.line > 0) visit(to_row(last, names, layout.separator, settings));
    std::swap(last, record);
  }
  if (is_row_of_totals(last)) last.trouble = "is a spreadsheet's row of totals; remove it";
  if (last.line > 0) visit(to_row(last, names, layout.separator, settings));
  return describe_table(layout.separator, header, names);
}

}  // namespace troupe
