#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstddef>
#include <functional>
#include <optional>
#include <string>

namespace troupe {

/// Reads JSON Lines from standard input, each as soon as it arrives.
class JsonInput {
 public:
  using Handler = std::function<void(const nlohmann::ordered_json& object)>;

  /// Gives the next object to `handle`. False at the end or, unless `wait`, if no whole line has arrived.
  /// Throws InputError with the line's number for a broken line, or one that `handle` refuses.
  bool next(bool wait, const Handler& handle);

 private:
  std::optional<std::string> next_line(bool wait);
  bool fill(bool wait);

  std::string buffer_;
  std::size_t begin_ = 0;
  std::size_t line_number_ = 0;
  bool ended_ = false;
};

}  // namespace troupe
