#include "engines/inference/prefix_cache.h"

#include <algorithm>
#include <utility>

namespace troupe {

PrefixCache::NodeId PrefixCache::root(const std::optional<WeightSnapshot>& pinned, bool with_routing) {
  NodeId first = latest_;
  if (pinned) {
    const auto [entry, is_new] = pinned_.try_emplace(pinned->tensors);
    if (is_new) entry->second = new_roots();
    first = entry->second;
  }
  return first + (with_routing ? 1 : 0);
}

bool PrefixCache::is_live(NodeId root) const {
  const auto has_root = [root](NodeId first) { return root == first || root == first + 1; };
  return has_root(latest_) || std::ranges::any_of(pinned_, [&](const auto& entry) { return has_root(entry.second); });
}

void PrefixCache::renew() {
  latest_ = new_roots();
  std::erase_if(pinned_, [](const auto& entry) { return entry.first.expired(); });
  for (auto page = unused_.begin(); page != unused_.end();) {
    if (is_live(nodes_.at(*page).root)) {
      ++page;
    } else {
      erase(*page);
      page = unused_.erase(page);
    }
  }
}

PrefixCache::Key PrefixCache::key_after(NodeId root, std::span<const Page> before,
                                        std::span<const Token> prompt) const {
  Key key{.parent = before.empty() ? root : nodes_.at(before.back()).id};
  std::ranges::copy(prompt.subspan(before.size() * page_tokens, page_tokens), key.tokens.begin());
  return key;
}

std::optional<Page> PrefixCache::acquire(const Key& key, bool lasting) {
  const auto found = pages_.find(key);
  if (found == pages_.end()) return std::nullopt;
  Node& node = nodes_.at(found->second);
  if (node.users++ == 0) unused_.erase(node.place);
  node.lasting = node.lasting || lasting;
  return found->second;
}

void PrefixCache::insert(NodeId root, const Key& key, Page page, Routing routing, bool lasting) {
  pages_.emplace(key, page);
  nodes_.emplace(page,
                 Node{.id = next_id_++, .root = root, .key = key, .routing = std::move(routing), .lasting = lasting});
}

void PrefixCache::release(Page page) {
  Node& node = nodes_.at(page);
  if (--node.users > 0) return;
  if (node.lasting && is_live(node.root)) {
    node.place = unused_.insert(unused_.end(), page);
  } else {
    erase(page);
  }
}

bool PrefixCache::evict_one() {
  if (unused_.empty()) return false;
  erase(unused_.front());
  unused_.pop_front();
  return true;
}

void PrefixCache::erase(Page page) {
  pages_.erase(nodes_.at(page).key);
  nodes_.erase(page);
  pool_.give_back(page);
}

}  // namespace troupe
