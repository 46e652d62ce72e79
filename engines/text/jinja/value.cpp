#include "engines/text/jinja/value.h"

#include <algorithm>

#include "engines/support/error.h"
#include "engines/text/jinja/limit_error.h"
#include "engines/text/unicode/utf8.h"

namespace troupe::jinja {
namespace {

constexpr std::size_t most_megabytes = 64;
constexpr int deepest_value = 128;

}  // namespace

void check_size(std::size_t bytes) {
  if (bytes > (most_megabytes << 20U)) {
    throw LimitError("a text or list grew beyond " + std::to_string(most_megabytes) + " MB");
  }
}

void check_depth(int depth) {
  if (depth > deepest_value) throw InputError("a value is nested more than " + std::to_string(deepest_value) + " deep");
}

/// The size and depth of a value with all that it holds. Bounding them bounds printing, comparing and freeing it.
struct Value::Extent {
  std::size_t bytes = sizeof(Value);
  int depth = 0;

  void include(const Value& child) {
    const Extent inner = child.extent();
    bytes += inner.bytes;
    depth = std::max(depth, inner.depth + 1);
    check_size(bytes);
    check_depth(depth);
  }
};

struct Value::Text {
  std::string text;
  bool markup;
};

struct Value::List {
  Items items;
  ListKind kind;
  Extent extent;
};

struct Value::Dict {
  Entries entries;
  Extent extent;
};

Value::Value() = default;
Value::Value(std::nullptr_t) : data_(None{}) {}
Value::Value(bool flag) : data_(flag) {}
Value::Value(int number) : data_(std::int64_t{number}) {}
Value::Value(std::int64_t number) : data_(number) {}
Value::Value(double number) : data_(number) {}
Value::Value(const char* text) : Value(std::string(text)) {}
Value::Value(std::string_view text) : Value(std::string(text)) {}
Value::Value(Object* object) : data_(object) {}

Value::Value(std::string text) {
  check_size(text.size());
  data_ = std::make_shared<const Text>(Text{std::move(text), false});
}

Value::Value(Items items, ListKind kind) {
  Extent total;
  for (const Value& item : items) total.include(item);
  data_ = std::make_shared<const List>(List{std::move(items), kind, total});
}

Value::Value(Entries entries) {
  Extent total;
  for (const auto& [key, value] : entries) {
    total.include(key);
    total.include(value);
  }
  data_ = std::make_shared<const Dict>(Dict{std::move(entries), total});
}

Value Value::undefined(std::string name) {
  Value value;
  value.data_ = Undefined{.name = std::make_shared<const std::string>(std::move(name))};
  return value;
}

Value Value::unprintable() const {
  Value value = *this;
  if (is_none()) {
    std::get<None>(value.data_).printable = false;
  } else if (is_missing()) {
    std::get<Undefined>(value.data_).printable = false;
  }
  return value;
}

bool Value::is_printable() const {
  if (is_none()) return std::get<None>(data_).printable;
  return is_undefined() ? std::get<Undefined>(data_).printable : !is_object();
}

Value Value::markup(std::string text) {
  check_size(text.size());
  Value value;
  value.data_ = std::make_shared<const Text>(Text{std::move(text), true});
  return value;
}

bool Value::is_markup() const {
  return is_string() && std::get<Shared<Text>>(data_)->markup;
}

std::int64_t Value::integer() const {
  if (!is_integer()) reject("an integer");
  return is_bool() ? static_cast<std::int64_t>(std::get<bool>(data_)) : std::get<std::int64_t>(data_);
}

double Value::number() const {
  if (!is_number()) reject("a number");
  return is_float() ? std::get<double>(data_) : static_cast<double>(integer());
}

const std::string& Value::string() const {
  if (!is_string()) reject("a string");
  return std::get<Shared<Text>>(data_)->text;
}

const Items& Value::items() const {
  if (!is_list()) reject("a list");
  return std::get<Shared<List>>(data_)->items;
}

ListKind Value::list_kind() const {
  if (!is_list()) reject("a list");
  return std::get<Shared<List>>(data_)->kind;
}

const Entries& Value::entries() const {
  if (!is_dict()) reject("a mapping");
  return std::get<Shared<Dict>>(data_)->entries;
}

Object& Value::object() const {
  if (!is_object()) reject("a function or a namespace");
  return *std::get<Object*>(data_);
}

bool Value::truthy() const {
  if (is_number()) return number() != 0;
  if (is_string()) return !string().empty();
  if (is_list()) return !items().empty() || list_kind() == ListKind::generator;
  if (is_dict()) return !entries().empty();
  return is_object();
}

std::int64_t Value::length() const {
  if (is_string()) return static_cast<std::int64_t>(count_characters(string()));
  if (is_dict()) return std::ssize(entries());
  return is_undefined() ? 0 : std::ssize(items());
}

Items Value::iterate() const {
  Items visited;
  if (is_dict()) {
    for (const auto& entry : entries()) visited.push_back(entry.first);
  } else if (is_string()) {
    check_size(string().size() * sizeof(Value));
    for (std::string_view rest = string(); !rest.empty(); rest.remove_prefix(visited.back().string().size())) {
      visited.emplace_back(rest.substr(0, first_character(rest).size));
    }
  } else if (!is_undefined()) {
    visited = items();
  }
  return visited;
}

std::size_t Value::own_size() const {
  if (is_string()) return string().size();
  return is_list() || is_dict() ? static_cast<std::size_t>(length()) * 2 * sizeof(Value) : 0;
}

Value::Extent Value::extent() const {
  if (is_list()) return std::get<Shared<List>>(data_)->extent;
  if (is_dict()) return std::get<Shared<Dict>>(data_)->extent;
  return {.bytes = sizeof(Value) + own_size()};
}

std::string Value::describe() const {
  if (const auto* missing = std::get_if<Undefined>(&data_)) {
    return missing->name ? "'" + *missing->name + "', which is undefined" : "an undefined value";
  }
  if (is_none()) return "none";
  if (is_bool()) return "a boolean";
  if (is_number()) return "a number";
  if (is_string()) return "a string";
  if (is_list()) return "a list";
  return is_dict() ? "a mapping" : "a function or a namespace";
}

void Value::reject(std::string_view wanted) const {
  throw InputError("expected " + std::string(wanted) + " but found " + describe());
}

bool Value::operator==(const Value& other) const {
  if (is_integer() && other.is_integer()) return integer() == other.integer();
  if (is_number() && other.is_number()) return number() == other.number();
  if (data_.index() != other.data_.index()) return false;
  if (is_string()) return string() == other.string();
  if (is_list()) return list_kind() == other.list_kind() && items() == other.items();
  if (is_dict()) {
    return length() == other.length() && std::ranges::all_of(entries(), [&](const auto& entry) {
             const Value* counterpart = find_entry(other.entries(), entry.first);
             return counterpart != nullptr && *counterpart == entry.second;
           });
  }
  return !is_object() || &object() == &other.object();
}

bool Value::operator<(const Value& other) const {
  if (is_string()) return string() < other.string();
  if (is_list()) {
    const auto [left, right] = std::ranges::mismatch(items(), other.items());
    return right != other.items().end() && (left == items().end() || *left < *right);
  }
  return is_integer() && other.is_integer() ? integer() < other.integer() : number() < other.number();
}

const Value* find_entry(const Entries& entries, const Value& key) {
  const auto found = std::ranges::find(entries, key, &Entries::value_type::first);
  return found == entries.end() ? nullptr : &found->second;
}

void set_entry(Entries& entries, const Value& key, const Value& value) {
  const auto found = std::ranges::find(entries, key, &Entries::value_type::first);
  if (found == entries.end()) {
    entries.emplace_back(key, value);
  } else {
    found->second = value;
  }
}

Items entry_pairs(const Entries& entries) {
  Items pairs;
  for (const auto& [key, value] : entries) pairs.emplace_back(Items{key, value}, ListKind::tuple);
  return pairs;
}

}  // namespace troupe::jinja
