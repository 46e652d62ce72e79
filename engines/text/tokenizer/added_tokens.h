#pragma once

#include <bitset>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "messages/tokens.h"

namespace troupe {

/// A token that is found in the text as a whole, before BPE.
struct AddedToken {
  std::string content;
  bool special = false;      ///< Left out of decoded text.
  bool normalized = false;   ///< Looked for after the normalizer has run.
  bool lstrip = false;       ///< Swallows the white space before it.
  bool rstrip = false;       ///< Swallows the white space after it.
  bool single_word = false;  ///< Does not match inside a word.
  bool control = false;      ///< Special, or part of the chat format: a tool's output cannot hold it.

  bool operator==(const AddedToken&) const = default;
};

/// Finds added tokens in a text: the leftmost, and of those the longest.
class AddedTokenFinder {
 public:
  using Visit = std::function<void(std::string_view, std::optional<Token>)>;

  void add(const AddedToken& token, Token id);

  /// Visits the parts of `text` in order: each added token with its id, and the text between them with none.
  void split(std::string_view text, const Visit& visit, bool find_controls = true) const;

 private:
  struct Entry {
    AddedToken token;
    Token id;
  };

  [[nodiscard]] const Entry* longest_prefix(std::string_view text, bool find_controls) const;

  // A trie over bytes, whose root is node 0.
  std::vector<std::optional<Entry>> nodes_{1};
  std::unordered_map<std::uint64_t, std::size_t> edges_;
  std::bitset<256> first_bytes_;
};

}  // namespace troupe
