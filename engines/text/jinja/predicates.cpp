#include <map>

#include "engines/support/error.h"
#include "engines/text/jinja/builtins.h"
#include "engines/text/jinja/operators.h"

namespace troupe::jinja {
namespace {

using Predicate = bool (*)(const Value&);

/// To Jinja an undefined value is an empty sequence.
bool is_iterable(const Value& value) {
  return value.is_string() || value.is_list() || value.is_dict() || value.is_undefined();
}

bool is_sequence(const Value& value) {
  return is_iterable(value) && (!value.is_list() || value.list_kind() != ListKind::generator);
}

const std::map<std::string_view, Predicate>& predicates() {
  static const std::map<std::string_view, Predicate> table = {
      {"boolean", [](const Value& value) { return value.is_bool(); }},
      {"defined", [](const Value& value) { return !value.is_undefined(); }},
      {"even", [](const Value& value) { return calculate("%", value, 2) == 0; }},
      {"false", [](const Value& value) { return value.is_bool() && !value.truthy(); }},
      {"float", [](const Value& value) { return value.is_float(); }},
      {"integer", [](const Value& value) { return value.is_integer() && !value.is_bool(); }},
      {"iterable", is_iterable},
      {"mapping", [](const Value& value) { return value.is_dict(); }},
      {"none", [](const Value& value) { return value.is_none(); }},
      {"number", [](const Value& value) { return value.is_number(); }},
      {"odd", [](const Value& value) { return calculate("%", value, 2) == 1; }},
      {"sequence", is_sequence},
      {"string", [](const Value& value) { return value.is_string(); }},
      {"true", [](const Value& value) { return value.is_bool() && value.truthy(); }},
      {"undefined", [](const Value& value) { return value.is_undefined(); }}};
  return table;
}

const std::map<std::string_view, std::string_view>& comparisons() {
  static const std::map<std::string_view, std::string_view> table = {
      {"==", "=="},         {"eq", "=="},      {"equalto", "=="}, {"!=", "!="}, {"ne", "!="}, {"<", "<"},
      {"lt", "<"},          {"lessthan", "<"}, {"<=", "<="},      {"le", "<="}, {">", ">"},   {"gt", ">"},
      {"greaterthan", ">"}, {">=", ">="},      {"ge", ">="},      {"in", "in"}};
  return table;
}

}  // namespace

bool apply_test(const std::string& name, const Value& subject, const Arguments& arguments) {
  if (const auto predicate = predicates().find(name); predicate != predicates().end()) {
    arguments.expect_none();
    return predicate->second(subject);
  }
  const Value other = arguments.only("other");
  if (const auto symbol = comparisons().find(name); symbol != comparisons().end()) {
    return compare(symbol->second, subject, other);
  }
  if (name == "divisibleby") return calculate("%", subject, other) == 0;
  if (name == "sameas") return subject.is_bool() == other.is_bool() && subject == other;
  throw InputError("the test '" + name + "' is not supported");
}

}  // namespace troupe::jinja
