#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "engines/data/prompt_order.h"
#include "messages/tokens.h"

namespace troupe {

class TextCodec;

struct Prompt {
  std::string text;  ///< As the model sees it, after any chat template.
  std::vector<Token> tokens;
  std::string label;
  std::size_t row = 0;   ///< From 0 in the data file. It exceeds the prompt's index once rows are skipped.
  std::string messages;  ///< Before any template, as a JSON list of chat messages.
  std::string columns;   ///< The row's other fields, as a JSON object; empty if it has none.
  /// The fields that `columns` leaves out, as the file has them, and the prompt under "prompt" too. May be empty.
  std::string original;
  std::shared_ptr<const TextCodec> codec;  ///< That made `tokens`. May be null.
  std::string source;                      ///< The name of its source, if that has one.
};

/// Checked prompts, by index from 0. Safe to share between threads.
class PromptSource {
 public:
  virtual ~PromptSource() = default;
  [[nodiscard]] virtual std::size_t size() const = 0;
  /// A data file's source templates and tokenises the row on each call.
  [[nodiscard]] virtual Prompt at(std::size_t index) const = 0;
  /// The parts that its indices run through in turn, if it is a mixture.
  [[nodiscard]] virtual std::vector<SourceShare> shares() const { return {}; }
};

}  // namespace troupe
