#pragma once

#include <optional>
#include <string>

#include "engines/text/jinja/value.h"

namespace troupe::jinja {

/// Python's `str`; an undefined value gives nothing.
std::string to_text(const Value& value);

/// The options of Python's `json.dumps`.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
};

std::string to_json(const Value& value, const JsonStyle& style);

}  // namespace troupe::jinja
