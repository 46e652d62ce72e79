#pragma once

#include <nlohmann/json.hpp>

#include <optional>
#include <string>
#include <string_view>

namespace troupe {

/// One row's fields, whatever format they came in. Calls throw InputError.
class Row {
 public:
  using Json = nlohmann::ordered_json;

  /// `json` must outlive the row.
  explicit Row(std::string_view json);

  [[nodiscard]] const Json& fields() const { return fields_; }

  /// The same, except that an integer beyond 64 bits is a string of its digits, and not the nearest float.
  [[nodiscard]] const Json& exact_fields() const { return exact_fields_ ? *exact_fields_ : fields_; }

  /// Null if absent. Dots reach into objects and lists. Case matters only if two keys differ in nothing else.
  [[nodiscard]] const Json* find(std::string_view key) const;

  /// `setting` is the config's name for the key.
  [[nodiscard]] const Json& require(const std::string& key, std::string_view setting) const;

  /// The field at `key` as text: a number as the file spells it, so that no digit is lost, and a list as JSON.
  [[nodiscard]] std::string text_of(const std::string& key) const;

  /// The row's keys, for error messages.
  [[nodiscard]] std::string key_list() const;

 private:
  std::string_view json_;
  Json fields_;
  std::optional<Json> exact_fields_;
};

}  // namespace troupe
