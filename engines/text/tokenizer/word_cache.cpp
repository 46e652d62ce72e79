#include "engines/text/tokenizer/word_cache.h"

#include <algorithm>
#include <atomic>
#include <functional>

namespace troupe {
namespace {

constexpr std::size_t slot_count = 1U << 15U;

std::atomic<std::uint64_t> caches_made = 0;

}  // namespace

WordCache::WordCache() : identity_(++caches_made) {}

WordCache::Slot& WordCache::slot_of(std::string_view word) {
  thread_local std::vector<Slot> slots(slot_count);
  return slots[std::hash<std::string_view>()(word) % slot_count];
}

bool WordCache::recall(std::string_view word, std::vector<Token>& tokens) const {
  const Slot& slot = slot_of(word);
  if (slot.owner != identity_ || word != std::string_view(slot.word.data(), slot.word_size)) return false;
  tokens.insert(tokens.end(), slot.tokens.begin(), slot.tokens.begin() + slot.token_count);
  return true;
}

void WordCache::remember(std::string_view word, std::span<const Token> tokens) const {
  Slot& slot = slot_of(word);
  if (word.size() > slot.word.size() || tokens.size() > slot.tokens.size()) return;
  slot.owner = identity_;
  slot.word_size = static_cast<std::uint8_t>(word.size());
  slot.token_count = static_cast<std::uint8_t>(tokens.size());
  std::ranges::copy(word, slot.word.begin());
  std::ranges::copy(tokens, slot.tokens.begin());
}

}  // namespace troupe
