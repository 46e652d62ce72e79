#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "messages/tokens.h"

namespace troupe {

struct Prompt {
  std::string text;  ///< As the model sees it, after any chat template.
  std::vector<Token> tokens;
  std::string label;
};

/// Checked prompts, by row from 0.
class PromptSource {
 public:
  virtual ~PromptSource() = default;
  [[nodiscard]] virtual std::size_t size() const = 0;
  [[nodiscard]] virtual Prompt at(std::size_t row) const = 0;
};

}  // namespace troupe
