#include "engines/text/tokenizer/added_tokens.h"

#include <algorithm>

#include "engines/text/unicode/regex.h"
#include "engines/text/unicode/utf8.h"

namespace troupe {
namespace {

std::uint64_t edge(std::size_t node, char byte) {
  return (std::uint64_t{node} << 8U) | static_cast<unsigned char>(byte);
}

bool is_word_character(std::string_view character) {
  static const Regex word(R"([\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}])");
  return word.search(character).has_value();
}

bool touches_word(std::string_view before, std::string_view after) {
  return (!before.empty() && is_word_character(before.substr(before.size() - last_character(before).size))) ||
         (!after.empty() && is_word_character(after.substr(0, first_character(after).size)));
}

std::string_view without_trailing_space(std::string_view text) {
  while (!text.empty() && is_white_space(last_character(text).code)) text.remove_suffix(last_character(text).size);
  return text;
}

std::size_t skip_space(std::string_view text, std::size_t position) {
  while (position < text.size()) {
    const Utf8Character character = first_character(text.substr(position));
    if (!is_white_space(character.code)) break;
    position += character.size;
  }
  return position;
}

}  // namespace

void AddedTokenFinder::add(const AddedToken& token, Token id) {
  std::size_t node = 0;
  for (const char byte : token.content) {
    if (node == 0) first_bytes_.set(static_cast<unsigned char>(byte));
    node = edges_.try_emplace(edge(node, byte), nodes_.size()).first->second;
    if (node == nodes_.size()) nodes_.emplace_back();
  }
  nodes_[node] = Entry{token, id};
}

const AddedTokenFinder::Entry* AddedTokenFinder::longest_prefix(std::string_view text, bool find_controls) const {
  const Entry* longest = nullptr;
  std::size_t node = 0;
  for (const char byte : text) {
    const auto next = edges_.find(edge(node, byte));
    if (next == edges_.end()) break;
    node = next->second;
    if (const auto& entry = nodes_[node]; entry && (find_controls || !entry->token.control)) longest = &*entry;
  }
  return longest;
}

void AddedTokenFinder::split(std::string_view text, const Visit& visit, bool find_controls) const {
  std::size_t done = 0;
  for (std::size_t position = 0; position < text.size();) {
    if (!first_bytes_[static_cast<unsigned char>(text[position])]) {
      ++position;
      continue;
    }
    const std::size_t begin = position;
    const Entry* entry = longest_prefix(text.substr(begin), find_controls);
    position += entry == nullptr ? 1 : entry->token.content.size();
    if (entry == nullptr) continue;
    if (entry->token.single_word && touches_word(text.substr(0, begin), text.substr(position))) continue;

    std::string_view between = text.substr(done, std::max(begin, done) - done);
    if (entry->token.lstrip) between = without_trailing_space(between);
    if (!between.empty()) visit(between, std::nullopt);
    visit(text.substr(begin, position - begin), entry->id);
    done = entry->token.rstrip ? skip_space(text, std::max(position, done)) : position;
  }
  if (done < text.size()) visit(text.substr(done), std::nullopt);
}

}  // namespace troupe
