#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

namespace troupe {

/// Hands out items in the order of their numbers, from 1, whatever the order in which they come.
template <class Item>
class Sequencer {
 public:
  [[nodiscard]] bool has_seen(std::int64_t number) const { return number < next_ || waiting_.contains(number); }

  /// The lowest number that has not come.
  [[nodiscard]] std::int64_t missing() const {
    std::int64_t number = next_;
    while (waiting_.contains(number)) ++number;
    return number;
  }

  /// True if items wait, and none may go.
  [[nodiscard]] bool is_stuck() const { return !waiting_.empty() && !waiting_.contains(next_); }

  /// The number must be new.
  void add(std::int64_t number, Item item) { waiting_.emplace(number, std::move(item)); }

  std::optional<Item> take() {
    auto first = waiting_.extract(next_);
    if (first.empty()) return std::nullopt;
    ++next_;
    return std::move(first.mapped());
  }

  /// Gives up on what is missing, and goes on after the last item.
  std::vector<Item> abandon() {
    std::vector<Item> items;
    for (auto& [number, item] : std::exchange(waiting_, {})) {
      next_ = number + 1;
      items.push_back(std::move(item));
    }
    return items;
  }

 private:
  std::int64_t next_ = 1;
  std::map<std::int64_t, Item> waiting_;
};

}  // namespace troupe
