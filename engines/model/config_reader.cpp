#include "engines/model/config_reader.h"

#include <algorithm>

#include "engines/support/error.h"

namespace troupe {
namespace {

/// Far above any real model, and small enough that products of sizes cannot overflow.
constexpr Index max_size = Index{1} << 24;
constexpr std::size_t max_bytes = 16U << 20U;
constexpr int max_nesting = 64;

std::string describe(const nlohmann::json& value) {
  return value.is_primitive() ? value.dump() : "an " + std::string(value.type_name());
}

}  // namespace

ConfigReader::ConfigReader(std::string origin, const std::string& text) : origin_(std::move(origin)) {
  if (text.size() > max_bytes) throw InputError(origin_ + ": is over 16 MiB; download it again");
  const auto limit_nesting = [&](int depth, nlohmann::json::parse_event_t /*event*/, const nlohmann::json& /*value*/) {
    if (depth > max_nesting) throw InputError(origin_ + ": is nested more than 64 deep; download it again");
    return true;
  };
  try {
    config_ = nlohmann::json::parse(text, limit_nesting);
  } catch (const nlohmann::json::exception& error) {
    throw InputError(origin_ + ": is not valid JSON (" + error.what() + "); mend it or download it again");
  }
}

ConfigReader ConfigReader::section(const std::string& key) const {
  const nlohmann::json* const value = find(key);
  if (value == nullptr || !value->is_object()) refuse(key, "must be an object; download the file again");
  ConfigReader inner = *this;
  inner.path_ += key + "/";
  inner.config_ = *value;
  return inner;
}

const nlohmann::json* ConfigReader::find(const std::string& key) const {
  const nlohmann::json::json_pointer pointer("/" + key);
  return config_.contains(pointer) && !config_[pointer].is_null() ? &config_[pointer] : nullptr;
}

Index ConfigReader::size(const std::string& key, std::optional<Index> fallback) const {
  const nlohmann::json* const value = find(key);
  if (value == nullptr && fallback) return *fallback;
  if (value == nullptr || !value->is_number_integer() || *value < 1 || *value > max_size) {
    refuse(key, "must be a whole number from 1 to " + std::to_string(max_size));
  }
  return value->get<Index>();
}

Index ConfigReader::count(const std::string& key, Index fallback) const {
  const nlohmann::json* const value = find(key);
  return value != nullptr && *value == 0 ? 0 : size(key, fallback);
}

double ConfigReader::positive(const std::string& key, std::optional<double> fallback) const {
  const nlohmann::json* const value = find(key);
  if (value == nullptr && fallback) return *fallback;
  if (value == nullptr || !value->is_number() || *value <= 0) refuse(key, "must be a positive number");
  return value->get<double>();
}

bool ConfigReader::flag(const std::string& key, bool fallback) const {
  const nlohmann::json* const value = find(key);
  if (value == nullptr) return fallback;
  if (!value->is_boolean()) refuse(key, "must be true or false");
  return value->get<bool>();
}

std::string ConfigReader::text(const std::string& key, std::optional<std::string> fallback) const {
  const nlohmann::json* const value = find(key);
  if (value == nullptr && fallback) return std::move(*fallback);
  if (value == nullptr) refuse(key, "is missing; add it, or download the file again");
  if (!value->is_string()) refuse(key, "must be a string");
  return value->get<std::string>();
}

bool ConfigReader::has(const std::string& key) const {
  const nlohmann::json* const value = find(key);
  return value != nullptr && !value->empty();
}

bool ConfigReader::is_null(const std::string& key) const {
  return find(key) == nullptr && config_.contains(nlohmann::json::json_pointer("/" + key));
}

void ConfigReader::allow_only(const std::string& key, const std::vector<nlohmann::json>& values) const {
  const nlohmann::json* const value = find(key);
  if (value == nullptr || std::ranges::find(values, *value) != values.end()) return;
  std::string allowed;
  for (const nlohmann::json& option : values) allowed += (allowed.empty() ? "that has " : " or ") + option.dump();
  refuse(key, describe(*value) + " is not supported; use a model " + (allowed.empty() ? "without it" : allowed));
}

void ConfigReader::refuse(const std::string& key, const std::string& problem) const {
  std::string dotted = path_ + key;
  std::ranges::replace(dotted, '/', '.');
  throw InputError(origin_ + ": " + dotted + ": " + problem);
}

}  // namespace troupe
