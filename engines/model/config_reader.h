#pragma once

#include <nlohmann/json.hpp>

#include <optional>
#include <string>
#include <vector>

#include "engines/ops/common/basics.h"

namespace troupe {

/// Typed access to a model's config.json or an adapter's config, with errors that name the file and the key. Null
/// counts as absent.
class ConfigReader {
 public:
  ConfigReader(std::string origin, const std::string& text);

  /// A reader of the object at `key`, which must be there.
  [[nodiscard]] ConfigReader section(const std::string& key) const;

  /// Keys are JSON pointers without their first slash, such as "rope_parameters/rope_theta".
  [[nodiscard]] Index size(const std::string& key, std::optional<Index> fallback = std::nullopt) const;
  [[nodiscard]] Index count(const std::string& key, Index fallback) const;  ///< May be 0.
  [[nodiscard]] double positive(const std::string& key, std::optional<double> fallback = std::nullopt) const;
  [[nodiscard]] bool flag(const std::string& key, bool fallback) const;
  [[nodiscard]] std::string text(const std::string& key, std::optional<std::string> fallback = std::nullopt) const;

  /// Null if the key is absent or null.
  [[nodiscard]] const nlohmann::json* find(const std::string& key) const;

  /// False also for an empty list or map.
  [[nodiscard]] bool has(const std::string& key) const;

  /// For the few keys whose null differs from their default.
  [[nodiscard]] bool is_null(const std::string& key) const;

  /// Refuses the key unless it is absent or has one of the values.
  void allow_only(const std::string& key, const std::vector<nlohmann::json>& values) const;
  /// Refuses the key unless it is absent.
  void forbid(const std::string& key) const { allow_only(key, {}); }

  [[noreturn]] void refuse(const std::string& key, const std::string& problem) const;

 private:
  std::string origin_;
  std::string path_;  ///< Of a section, with its final slash.
  nlohmann::json config_;
};

}  // namespace troupe
