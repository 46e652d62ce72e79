#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engines/hub/model_source.h"
#include "engines/text/text_codec.h"
#include "messages/scoring.h"

namespace troupe {

/// A Hugging Face sequence classifier without its weights: its config, and how it renders and tokenises a chat.
class Classifier {
 public:
  /// Throws InputError unless it is of a supported family and has one label.
  explicit Classifier(const ModelSource& source);

  /// Renders the chat with the classifier's own template or, if it has none, joins the contents and the response.
  [[nodiscard]] std::string text(const ScoreRequest& request, const std::string& response) const;

  /// The tokens up to the one that transformers scores, which is the last that is not padding. Never empty.
  [[nodiscard]] std::vector<Token> tokens(const std::string& text) const;

  [[nodiscard]] std::int64_t context_length() const { return context_length_; }

 private:
  std::int64_t context_length_;
  TextCodec codec_;
  std::optional<Token> padding_;
};

}  // namespace troupe
