#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "engines/data/data_settings.h"
#include "messages/tokens.h"

namespace troupe {

class TextCodec;

/// One row of supervised data.
struct Example {
  std::string text;  ///< As the model sees it.
  std::vector<Token> tokens;
  /// The loss mask: 1 for each trained token. The first is always 0, as nothing predicts it, and at least one is 1.
  std::vector<std::uint8_t> mask;
  std::size_t row = 0;  ///< From 0 in the data, skipped rows included.
  /// For a preference pair: `tokens` is the prompt and the chosen response, which the mask marks, and this is the
  /// other.
  std::vector<Token> rejected;
  double margin = 0.0;  ///< By how much the chosen response's score should lead.
};

/// Checked examples, by index from 0, each tokenised when it is asked for. Safe to share between threads.
class ExampleSource {
 public:
  virtual ~ExampleSource() = default;
  [[nodiscard]] virtual std::size_t size() const = 0;
  [[nodiscard]] virtual Example at(std::size_t index) const = 0;
};

struct LoadedExamples {
  std::shared_ptr<const ExampleSource> examples;  ///< Never empty.
  std::vector<std::string> warnings;              ///< For the user; they include any skipped rows.
  DataSummary summary;
};

/// Reads and checks every row: a chat, a prompt with its completion, or plain `text`. One with more than `max_tokens`
/// is a bad row. Throws one InputError that lists the bad rows by line.
LoadedExamples load_examples(const DataSource& source, const DataSettings& settings,
                             std::shared_ptr<const TextCodec> codec, std::size_t max_tokens);

}  // namespace troupe
