#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engines/hub/model_source.h"
#include "engines/text/text_codec.h"
#include "messages/scoring.h"

namespace troupe {

/// All of a Hugging Face sequence classifier but its weights: what it is, and how it reads a conversation.
class Classifier {
 public:
  /// Throws InputError unless it is of a supported family and has one label.
  explicit Classifier(const ModelSource& source);

  /// In its own template or, if it has none, the messages' contents with the response joined on.
  [[nodiscard]] std::string text(const ScoreRequest& request, const std::string& response) const;

  /// Up to the token that transformers scores: the last that is not padding. Never empty.
  [[nodiscard]] std::vector<Token> tokens(const std::string& text) const;

  [[nodiscard]] std::int64_t context_length() const { return context_length_; }

 private:
  std::int64_t context_length_;
  TextCodec codec_;
  std::optional<Token> padding_;
};

}  // namespace troupe
