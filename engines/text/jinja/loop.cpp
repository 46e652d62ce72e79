#include "engines/text/jinja/loop.h"

#include <utility>

#include "engines/support/error.h"

namespace troupe::jinja {

Loop::Loop(Items items, Condition condition, Heap& heap)
    : items_(std::move(items)), condition_(std::move(condition)), heap_(heap) {}

bool Loop::has_items(std::size_t count) {
  while (passed_ < count && examined_ < items_.size()) {
    Value item = items_[examined_++];
    if (!condition_ || condition_(item)) items_[passed_++] = std::move(item);
  }
  return passed_ >= count;
}

bool Loop::advance() {
  if (!has_items(visited_ + 1)) return false;
  ++visited_;
  return true;
}

Value Loop::attribute(const std::string& name) {
  const auto index = static_cast<std::int64_t>(visited_);
  if (name == "index") return index;
  if (name == "index0") return index - 1;
  if (name == "first") return index == 1;
  if (name == "last") return !has_items(visited_ + 1);
  if (name == "previtem" && index > 1) return items_[visited_ - 2];
  if (name == "nextitem" && has_items(visited_ + 1)) return items_[visited_];
  if (name == "depth") return 1;
  if (name == "depth0") return 0;
  if (name == "length" || name == "revindex" || name == "revindex0") {
    has_items(items_.size());
    return static_cast<std::int64_t>(passed_) - (name == "length" ? 0 : name == "revindex" ? index - 1 : index);
  }
  if (name != "cycle") return Value::undefined("loop." + name);
  return heap_.make_function([turn = visited_ - 1](const Arguments& arguments) {
    if (arguments.positional.empty()) throw InputError("loop.cycle needs something to cycle through");
    return arguments.positional[turn % arguments.positional.size()];
  });
}

}  // namespace troupe::jinja
