#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "messages/tokens.h"

namespace troupe {

struct EncodedText {
  std::string text;
  std::vector<Token> tokens;
};

struct MaskedChat {
  std::string text;
  std::vector<Token> tokens;
  std::vector<std::uint8_t> mask;  ///< 1 for each token that the assistant would have written.
};

/// A model's tokenizer, as tokenizer.json describes it, with its chat template and stop tokens. Safe to share between
/// threads. Whatever is unsupported or malformed throws InputError.
class TextCodec {
 public:
  /// `files` holds the model folder's JSON and template files by name; `model_name` is for messages.
  TextCodec(const std::string& model_name, const std::map<std::string, std::string>& files);
  ~TextCodec();

  /// With `add_special_tokens` it equals `tokenizer(text)`. A rendered chat already has them.
  [[nodiscard]] std::vector<Token> encode(std::string_view text, bool add_special_tokens) const;

  /// Always valid UTF-8. Leaves out special tokens, and ids that only pad the model's vocabulary.
  [[nodiscard]] std::string decode(std::span<const Token> tokens) const;

  /// The raw bytes that `token` adds to a decoded text, which may be part of a character.
  [[nodiscard]] std::string_view token_bytes(Token token) const;

  /// As `decode`, with special tokens spelt out. This is the text that rewards and environments read.
  [[nodiscard]] std::string spell(std::span<const Token> tokens) const;

  /// As `token_bytes`, for `spell`.
  [[nodiscard]] std::string_view spelling(Token token) const;

  [[nodiscard]] bool has_chat_template() const;

  /// Renders a list of messages.
  [[nodiscard]] std::string render_chat(const nlohmann::ordered_json& messages, bool generation_prompt = true) const;

  /// `variables` is an object for the template: `tools`, `enable_thinking`, `add_generation_prompt` and the like.
  [[nodiscard]] std::string render_chat(const nlohmann::ordered_json& messages,
                                        const nlohmann::ordered_json& variables) const;

  /// Encodes a chat for the assistant to answer. A final assistant message is continued, unless `variables` ask for a
  /// generation prompt. A tool's output never yields control tokens.
  [[nodiscard]] EncodedText encode_prompt(const nlohmann::ordered_json& messages,
                                          const nlohmann::ordered_json& variables) const;

  /// Encodes a finished chat with a loss mask over the assistant's tokens, except for the messages at the indices
  /// `unlearnt`. A tool's output never yields control tokens.
  [[nodiscard]] MaskedChat encode_chat(const nlohmann::ordered_json& messages, const nlohmann::ordered_json& variables,
                                       const std::set<std::size_t>& unlearnt = {}) const;

  /// Marks `content` so that `encode_marked` finds no control token in it, even after it has passed through the chat
  /// template. Control tokens are the special ones, and the added ones that belong to the chat format.
  [[nodiscard]] std::string keep_as_text(std::string content) const;
  [[nodiscard]] EncodedText encode_marked(std::string text) const;

  /// What the chat template puts between messages, such as `<|im_start|>`.
  [[nodiscard]] const std::vector<std::string>& turn_markers() const;

  /// Adds the token that ends the assistant's turn to generation_config.json among the model's `files`, unless it is a
  /// declared stop token, so that other programs stop a trained model where training did.
  void declare_end_of_turn(std::map<std::string, std::string>& files) const;

  /// The tokenizer's `eos_token`, or else the first stop token, as it is written. Empty if there is neither.
  [[nodiscard]] const std::string& end_of_text() const;

  /// Every end-of-sequence id that the config, the generation config or the tokenizer declares, and the token
  /// that ends the assistant's turn in the chat template.
  [[nodiscard]] const std::vector<Token>& stop_tokens() const;

  /// The tag with which the chat template ends the assistant's turn, if that tag is not a single token. Usually empty.
  [[nodiscard]] const std::string& end_of_turn_text() const;

  /// The text of a response that was not ended by a stop token: `spell`, less a final `end_of_turn_text`.
  [[nodiscard]] std::string spell_turn(std::span<const Token> tokens) const;

  /// One more than the largest id.
  [[nodiscard]] std::size_t vocabulary_size() const;

 private:
  struct Parts;
  std::unique_ptr<const Parts> parts_;
};

}  // namespace troupe
