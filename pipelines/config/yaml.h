#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engines/support/error.h"

namespace troupe {

/// A YAML node with its aliases and `<<` expanded. Scalars stay text: the key that reads one decides its type.
struct YamlValue {
  enum class Kind : std::uint8_t { null, scalar, list, map };

  Kind kind = Kind::null;
  int line = 1;
  std::string text;
  std::vector<YamlValue> items;  ///< A map's keys and values alternate, so that a repeated key is kept.
  bool quoted = false;           ///< Also true in a block or with !!str: it is text, whatever it looks like.
  bool merged = false;           ///< True for a key that came from a `<<` merge.
};

class YamlError : public InputError {
 public:
  YamlError(int line, const std::string& text) : InputError(text), line_(line) {}
  [[nodiscard]] int line() const { return line_; }

 private:
  int line_;
};

/// Parses one document of UTF-8. Throws YamlError.
YamlValue parse_yaml(const std::string& text);

/// Reads true, yes and on, or their opposites, in any case.
std::optional<bool> yaml_flag(std::string word);

/// Spells `text` so that any YAML reader gets that string back.
std::string yaml_string(const std::string& text);

/// The shortest exact spelling, in a form that YAML 1.1 readers also take for a number: 1.0e-06, not 1e-06.
std::string yaml_number(double number);

}  // namespace troupe
