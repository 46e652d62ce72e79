#pragma once

#include <nlohmann/json_fwd.hpp>

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engines/scripts/json_lines_child.h"
#include "messages/options.h"

namespace troupe {

/// The process behind an estimator or a loss. Every host reads the config, so nothing is looked for before a call.
class AlgorithmChild {
 public:
  /// `name` is for messages.
  AlgorithmChild(std::string name, std::vector<std::string> command, Scripts scripts, Options options);

  /// Adds the options to the request. Throws std::runtime_error, with the function's traceback if it raised.
  nlohmann::ordered_json call(nlohmann::ordered_json request);

 private:
  std::string name_;
  std::vector<std::string> command_;
  Scripts scripts_;
  Options options_;
  std::unique_ptr<JsonLinesChild> child_;
};

/// Floats cross as the hexadecimal digits of their bytes, which is quick and keeps NaN and infinity.
std::string hex_of(std::span<const float> values);

/// Throws std::runtime_error unless there are `count` of them.
std::vector<float> floats_of_hex(const nlohmann::ordered_json& text, std::size_t count);

}  // namespace troupe
