#pragma once

#include <cstddef>
#include <functional>
#include <string>

#include "engines/text/jinja/object.h"

namespace troupe::jinja {

/// The `loop` variable. As in Jinja, it filters an item only when it must, so a condition sees what the body has set.
class Loop : public Object {
 public:
  using Condition = std::function<bool(const Value&)>;

  /// `condition` may be empty.
  Loop(Items items, Condition condition, Heap& heap);

  /// Moves to the next item. False if there is none.
  bool advance();
  [[nodiscard]] Value current() const { return items_[visited_ - 1]; }

  Value attribute(const std::string& name) override;

 private:
  /// Filters until `count` items are known. False if there are fewer.
  bool has_items(std::size_t count);

  Items items_;  ///< Items that passed the condition are moved to the front.
  Condition condition_;
  Heap& heap_;
  std::size_t examined_ = 0;
  std::size_t passed_ = 0;
  std::size_t visited_ = 0;
};

}  // namespace troupe::jinja
