#include <algorithm>
#include <charconv>
#include <map>
#include <optional>

#include "engines/support/error.h"
#include "engines/text/jinja/builtins.h"
#include "engines/text/jinja/formatting.h"
#include "engines/text/jinja/strings.h"
#include "engines/text/unicode/utf8.h"

namespace troupe::jinja {
namespace {

std::optional<std::string_view> optional_text(const Value& value) {
  return value.is_none() ? std::nullopt : std::optional<std::string_view>(value.string());
}

Value list_of(const std::vector<std::string_view>& pieces) {
  return Items(pieces.begin(), pieces.end());
}

template <auto convert>
Value converted_text(const Value& text, const Arguments& arguments) {
  arguments.expect_none();
  return convert(text.string());
}

template <auto remove>
Value stripped(const Value& text, const Arguments& arguments) {
  return remove(text.string(), optional_text(arguments.only("chars", nullptr)));
}

template <auto cut>
Value pieces(const Value& text, const Arguments& arguments) {
  const auto [separator, limit] = arguments.bind({{"sep", nullptr}, {"maxsplit", -1}});
  return list_of(cut(text.string(), optional_text(separator), limit.integer()));
}

Value lines(const Value& text, const Arguments& arguments) {
  arguments.expect_none();
  return list_of(split_lines(text.string()));
}

template <bool at_start>
Value has_affix(const Value& text, const Arguments& arguments) {
  const Value affixes = arguments.only("affix");
  return std::ranges::any_of(affixes.is_list() ? affixes.items() : Items{affixes}, [&](const Value& affix) {
    return at_start ? text.string().starts_with(affix.string()) : text.string().ends_with(affix.string());
  });
}

template <bool at_start>
Value without_affix(const Value& text, const Arguments& arguments) {
  if (!has_affix<at_start>(text, arguments).truthy()) return text;
  const std::size_t size = arguments.only("affix").string().size();
  return text.string().substr(at_start ? size : 0, text.string().size() - size);
}

template <bool first>
Value position_of(const Value& text, const Arguments& arguments) {
  const Value part = arguments.only("sub");
  const std::string_view whole = text.string();
  const std::size_t at = first ? whole.find(part.string()) : whole.rfind(part.string());
  return at == std::string_view::npos ? -1 : static_cast<std::int64_t>(count_characters(whole.substr(0, at)));
}

Value count_in_text(const Value& text, const Arguments& arguments) {
  const Value part = arguments.only("sub");
  if (part.string().empty()) return text.length() + 1;
  return static_cast<std::int64_t>(split(text.string(), part.string(), -1).size()) - 1;
}

Value replaced_text(const Value& text, const Arguments& arguments) {
  const auto [old, fresh, limit] = arguments.bind({{"old"}, {"new"}, {"count", -1}});
  return replace(text.string(), old.string(), fresh.string(), limit.integer());
}

Value joined_text(const Value& separator, const Arguments& arguments) {
  return apply_filter("join", arguments.only("iterable"), {.positional = {separator}});
}

const Value& format_field(std::string_view field, const Arguments& arguments, std::size_t& next_index) {
  if (const Value* named = find_entry(arguments.named, field)) return *named;
  std::size_t index = field.empty() ? next_index++ : arguments.positional.size();
  const char* end = field.data() + field.size();
  if (std::from_chars(std::to_address(field.begin()), end, index).ptr != end || index >= arguments.positional.size()) {
    throw InputError("the format field '{" + std::string(field) + "}' is not supported, or has no value");
  }
  return arguments.positional[index];
}

/// Python's `str.format`, for {}, {0} and {name}, each with any specification after a colon.
Value formatted_text(const Value& text, const Arguments& arguments) {
  std::string result;
  std::size_t next_index = 0;
  for (std::string_view rest = text.string(); !rest.empty(); check_size(result.size())) {
    const bool doubled = rest.starts_with("{{") || rest.starts_with("}}");
    if (doubled || rest.front() != '{') {
      result += rest.front();
      rest.remove_prefix(doubled ? 2 : 1);
      continue;
    }
    const std::size_t end = rest.find('}');
    if (end == std::string_view::npos) throw InputError("a format has an unclosed '{'");
    const std::string_view field = rest.substr(1, end - 1);
    const std::size_t colon = std::min(field.find(':'), field.size());
    result += format_value(format_field(field.substr(0, colon), arguments, next_index),
                           field.substr(std::min(colon + 1, field.size())));
    rest.remove_prefix(end + 1);
  }
  return result;
}

Value dict_get(const Value& dict, const Arguments& arguments) {
  const auto [key, fallback] = arguments.bind({{"key"}, {"default", nullptr}});
  const Value* found = find_entry(dict.entries(), key);
  return found == nullptr ? fallback : *found;
}

Value dict_items(const Value& dict, const Arguments& arguments) {
  arguments.expect_none();
  return entry_pairs(dict.entries());
}

Value dict_keys(const Value& dict, const Arguments& arguments) {
  arguments.expect_none();
  return dict.iterate();
}

Value dict_values(const Value& dict, const Arguments& arguments) {
  arguments.expect_none();
  Items values;
  for (const auto& entry : dict.entries()) values.push_back(entry.second);
  return values;
}

Value count_in_list(const Value& list, const Arguments& arguments) {
  return static_cast<std::int64_t>(std::ranges::count(list.items(), arguments.only("value")));
}

Value index_in_list(const Value& list, const Arguments& arguments) {
  const auto found = std::ranges::find(list.items(), arguments.only("value"));
  if (found == list.items().end()) throw InputError("the value is not in the list");
  return static_cast<std::int64_t>(found - list.items().begin());
}

}  // namespace

Builtin find_method(const Value& subject, std::string_view name) {
  using Table = std::map<std::string_view, Builtin>;
  static const Table of_strings = {{"capitalize", converted_text<capitalize>},
                                   {"count", count_in_text},
                                   {"endswith", has_affix<false>},
                                   {"find", position_of<true>},
                                   {"format", formatted_text},
                                   {"join", joined_text},
                                   {"lower", converted_text<lower>},
                                   {"lstrip", stripped<strip_left>},
                                   {"removeprefix", without_affix<true>},
                                   {"removesuffix", without_affix<false>},
                                   {"replace", replaced_text},
                                   {"rfind", position_of<false>},
                                   {"rsplit", pieces<split_from_right>},
                                   {"rstrip", stripped<strip_right>},
                                   {"split", pieces<split>},
                                   {"splitlines", lines},
                                   {"startswith", has_affix<true>},
                                   {"strip", stripped<strip>},
                                   {"title", converted_text<title>},
                                   {"upper", converted_text<upper>}};
  static const Table of_dicts = {
      {"get", dict_get}, {"items", dict_items}, {"keys", dict_keys}, {"values", dict_values}};
  static const Table of_lists = {{"count", count_in_list}, {"index", index_in_list}};

  if (!subject.is_string() && !subject.is_dict() && !subject.is_list()) return nullptr;
  const Table& table = subject.is_string() ? of_strings : subject.is_dict() ? of_dicts : of_lists;
  const auto found = table.find(name);
  return found == table.end() ? nullptr : found->second;
}

}  // namespace troupe::jinja
