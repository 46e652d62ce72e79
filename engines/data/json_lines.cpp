#include "engines/data/json_lines.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <charconv>

#include "engines/data/data_file.h"
#include "engines/support/error.h"
#include "engines/text/utf8.h"

namespace troupe {
namespace {

using Json = nlohmann::ordered_json;

constexpr int max_nesting = 64;
constexpr std::size_t max_listed_keys = 20;

std::string explain(const Json::exception& error) {
  // The library's text starts with its own code and line count, and ends by quoting all that it read.
  std::string_view reason = error.what();
  reason = reason.substr(0, reason.find("; last read"));
  const std::size_t dash = reason.find(" - ");
  reason.remove_prefix(dash != std::string_view::npos ? dash + 3 : reason.find(' ') + 1);
  const bool bad_escape =
      reason.find("backslash") != std::string_view::npos || reason.find("\\u'") != std::string_view::npos;
  return fmt::format("({}); {}", reason, bad_escape ? "write each backslash twice" : "write one whole object a line");
}

Json parse_object(std::string_view line) {
  if (!is_valid_utf8(line)) throw InputError("not UTF-8; save the file as UTF-8");
  const auto limit_nesting = [](int depth, Json::parse_event_t /*event*/, const Json& /*value*/) {
    if (depth > max_nesting) throw InputError(fmt::format("nested more than {} levels deep; flatten it", max_nesting));
    return true;
  };
  try {
    Json row = Json::parse(line, limit_nesting);
    if (row.is_object()) return row;
    throw InputError(fmt::format(R"(a JSON {}, not an object; write {{"prompt": ...}})", row.type_name()));
  } catch (const Json::parse_error& error) {
    throw InputError(fmt::format("broken JSON at byte {} {}", error.byte, explain(error)));
  } catch (const Json::out_of_range&) {
    throw InputError("a number is too large for JSON; put it in quotes");
  }
}

/// Valid JSON, with each number turned into a string of its own spelling.
std::string with_numbers_quoted(std::string_view json) {
  std::string quoted;
  bool in_string = false;
  for (std::size_t i = 0, size = 0; i < json.size(); i += size) {
    const bool number = !in_string && (json[i] == '-' || (json[i] >= '0' && json[i] <= '9'));
    const std::size_t text_size = json[i] == '\\' ? 2 : 1;
    size = number ? json.find_first_not_of("0123456789+-.eE", i) - i : text_size;
    if (json[i] == '"') in_string = !in_string;
    const std::string_view quote = number ? "\"" : "";
    quoted.append(quote).append(json.substr(i, size)).append(quote);
  }
  return quoted;
}

const Json* child(const Json& parent, std::string_view name) {
  if (const auto found = parent.find(name); found != parent.end()) return &*found;
  std::size_t index = 0;
  const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), index);
  const bool is_index = error == std::errc() && end == name.data() + name.size();
  return is_index && parent.is_array() && index < parent.size() ? &parent[index] : nullptr;
}

/// A name that itself holds dots goes before a path.
const Json* find(const Json& parent, std::string_view key) {
  if (const Json* whole = child(parent, key)) return whole;
  const std::size_t dot = key.find('.');
  const Json* first = dot == std::string_view::npos ? nullptr : child(parent, key.substr(0, dot));
  return first == nullptr ? nullptr : find(*first, key.substr(dot + 1));
}

void list_keys(const Json& object, const std::string& prefix, std::vector<std::string>& keys) {
  for (const auto& [name, value] : object.items()) {
    if (value.is_object() && !value.empty()) {
      list_keys(value, prefix + name + ".", keys);
    } else {
      keys.push_back(prefix + name);
    }
  }
}

std::string missing_key(const Json& row, const std::string& key, std::string_view setting) {
  std::vector<std::string> keys;
  list_keys(row, "", keys);
  std::string listed = keys.empty() ? "none" : keys.front();
  for (std::size_t i = 1; i < std::min(keys.size(), max_listed_keys); ++i) listed += ", " + keys[i];
  if (keys.size() > max_listed_keys) listed += ", ...";
  return fmt::format("no key '{}'; add it, or set {} to one of the row's keys: {}", key, setting, listed);
}

Row read_row(std::string_view line, const DataSettings& settings) {
  const Json object = parse_object(line);
  const Json* prompt = find(object, settings.prompt_key);
  if (prompt == nullptr) throw InputError(missing_key(object, settings.prompt_key, "data.prompt_key"));

  Row row{.prompt = *prompt};
  const Json* label = find(object, settings.label_key);
  if (label == nullptr) {
    row.label_trouble = missing_key(object, settings.label_key, "data.label_key");
  } else if (label->is_null()) {
    row.label_trouble = "the label is null; give the expected answer";
  } else if (label->is_structured()) {
    row.label_trouble =
        fmt::format("the label is an {}; reach into it with a dotted data.label_key, such as {}.{}", label->type_name(),
                    settings.label_key, label->is_object() && !label->empty() ? label->begin().key() : "0");
  } else if (label->is_number_float()) {
    const Json spelt = Json::parse(with_numbers_quoted(line));
    row.label = find(spelt, settings.label_key)->get<std::string>();
  } else {
    row.label = label->is_string() ? label->get<std::string>() : label->dump();
  }
  return row;
}

}  // namespace

void visit_json_lines(const std::string& path, const DataSettings& settings, const RowVisitor& visit) {
  const std::string text = read_json_lines_text(path);
  std::string_view rest = text;
  for (std::size_t number = 1; !rest.empty(); ++number) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    if (line.find_first_not_of(" \t\r") == std::string_view::npos) continue;
    visit(number, [&] { return read_row(line, settings); });
  }
}

}  // namespace troupe
