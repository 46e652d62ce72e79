#pragma once

#include <nlohmann/json_fwd.hpp>

#include <string>
#include <utility>
#include <vector>

namespace troupe {

/// The "decoder" of tokenizer.json: the bytes that a token's spelling stands for.
class Decoder {
 public:
  /// `byte_level` says whether the pre-tokenizer spelt the text in bytes.
  Decoder(const nlohmann::json& description, bool byte_level);

  [[nodiscard]] std::string bytes_of(std::string spelling) const;

  /// Whether a decoded text loses its first space, which SentencePiece put there.
  [[nodiscard]] bool strips_first_space() const { return strips_first_space_; }

 private:
  void read_stage(const nlohmann::json& stage);

  bool byte_level_;
  bool byte_fallback_ = false;
  bool strips_first_space_ = false;
  std::vector<std::pair<std::string, std::string>> replacements_;
};

}  // namespace troupe
