#pragma once

#include <nlohmann/json_fwd.hpp>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engines/data/load_prompts.h"

namespace troupe {

/// Turns a row's text or chat messages into what the model sees. Calls throw InputError.
class PromptFormat {
 public:
  PromptFormat(const DataSettings& settings, std::shared_ptr<const TextCodec> codec);

  [[nodiscard]] std::string render(const nlohmann::ordered_json& prompt) const;
  [[nodiscard]] std::vector<Token> encode(const std::string& rendered) const;

 private:
  bool chat_template_;
  std::optional<std::string> system_prompt_;
  std::shared_ptr<const TextCodec> codec_;
};

}  // namespace troupe
