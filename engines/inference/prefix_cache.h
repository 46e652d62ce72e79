#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <utility>

#include "engines/inference/page_pool.h"
#include "messages/weights.h"

namespace troupe {

/// The full pages of prompts, as a tree for each version of the weights, so that prompts which begin alike share them.
/// A page is in the tree while a prompt uses it. One that an episode has used stays until it is evicted.
class PrefixCache {
 public:
  /// Names a tree's root or one of its pages, and is never used twice.
  using NodeId = std::uint64_t;

  struct Key {
    NodeId parent = 0;
    std::array<Token, page_tokens> tokens{};

    auto operator<=>(const Key&) const = default;
  };

  explicit PrefixCache(PagePool& pool) : pool_(pool) {}

  /// The tree of the `pinned` weights, or else of the latest. Pages with and without their routing are kept apart.
  NodeId root(const std::optional<WeightSnapshot>& pinned, bool with_routing);

  /// Starts a new tree for the latest weights, and frees the unused pages of weights that are gone.
  void renew();

  /// The key of the page of `prompt` that follows `before`, its pages so far.
  [[nodiscard]] Key key_after(NodeId root, std::span<const Page> before, std::span<const Token> prompt) const;

  /// Adds a user to the page, if there is one. If it is `lasting`, the page will outlive its users.
  std::optional<Page> acquire(const Key& key, bool lasting);

  /// Takes over a page that has been filled, with one user. The key must be new.
  void insert(NodeId root, const Key& key, Page page, Routing routing, bool lasting);

  void release(Page page);

  [[nodiscard]] const Routing& routing(Page page) const { return nodes_.at(page).routing; }
  [[nodiscard]] Index unused() const { return std::ssize(unused_); }

  /// Frees the page that has been unused for longest. False if all are in use.
  bool evict_one();

 private:
  struct Node {
    NodeId id = 0;
    NodeId root = 0;
    Key key;
    Routing routing;
    Index users = 1;
    bool lasting = false;
    std::list<Page>::iterator place;  ///< In `unused_`, while it has no users.
  };

  /// Roots come in pairs, of which the second is for pages with routing.
  NodeId new_roots() { return std::exchange(next_id_, next_id_ + 2); }
  [[nodiscard]] bool is_live(NodeId root) const;
  void erase(Page page);

  PagePool& pool_;
  NodeId next_id_ = 2;
  NodeId latest_ = 0;
  std::map<std::weak_ptr<const NamedTensors>, NodeId, std::owner_less<>> pinned_;
  std::map<Key, Page> pages_;
  std::unordered_map<Page, Node> nodes_;
  std::list<Page> unused_;  ///< Oldest first.
};

}  // namespace troupe
