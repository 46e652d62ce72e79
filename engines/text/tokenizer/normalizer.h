#pragma once

#include <nlohmann/json_fwd.hpp>

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace troupe {

/// The "normalizer" of tokenizer.json: Unicode's four normal forms, and the Prepend and Replace of SentencePiece.
class Normalizer {
 public:
  explicit Normalizer(const nlohmann::json& description);

  /// `text` must be valid UTF-8.
  [[nodiscard]] std::string apply(std::string_view text) const;

 private:
  struct Form {
    bool compatibility;
    bool compose;
  };
  static std::string apply_form(std::string_view text, Form form);

  std::vector<std::function<std::string(std::string_view)>> stages_;
};

}  // namespace troupe
