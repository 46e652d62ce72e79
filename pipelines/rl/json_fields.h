#pragma once

#include <nlohmann/json.hpp>

#include <array>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

/// What the readers and writers of loop.json share.
namespace troupe::loop_json {

using Json = nlohmann::json;

template <class Enum, std::size_t Count>
struct Names {
  std::array<std::pair<Enum, std::string_view>, Count> pairs;

  [[nodiscard]] std::string write(Enum value) const {
    for (const auto& [known, name] : pairs) {
      if (known == value) return std::string(name);
    }
    throw std::logic_error("a value has no name in checkpoints");
  }

  [[nodiscard]] Enum read(const Json& json) const {
    for (const auto& [known, name] : pairs) {
      if (json.get_ref<const std::string&>() == name) return known;
    }
    throw std::invalid_argument("unknown name " + json.dump());
  }
};

inline void require(bool holds, const char* what) {
  if (!holds) throw std::invalid_argument(what);
}

inline std::int64_t whole(const Json& json, const char* key) {
  return json.at(key).get<std::int64_t>();
}

}  // namespace troupe::loop_json
