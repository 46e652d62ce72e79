#pragma once

#include <vector>

#include "engines/ops/common/shapes.h"

namespace troupe {

constexpr Index pages_for(Index tokens) {
  return (tokens + page_tokens - 1) / page_tokens;
}

/// Hands out the KV cache's pages, or the slots of recurrent states. Returned ones are reused first, so memory follows
/// the load and not the budget.
class PagePool {
 public:
  explicit PagePool(Index capacity) : capacity_(capacity) {}

  [[nodiscard]] Index capacity() const { return capacity_; }
  [[nodiscard]] Index available() const { return capacity_ - never_used_ + std::ssize(returned_); }

  /// A page must be available.
  Page take() {
    if (returned_.empty()) return never_used_++;
    const Page page = returned_.back();
    returned_.pop_back();
    return page;
  }

  void give_back(Page page) { returned_.push_back(page); }

  void give_back(std::vector<Page>& pages) {
    returned_.insert(returned_.end(), pages.begin(), pages.end());
    pages.clear();
  }

 private:
  Index capacity_;
  Page never_used_ = 0;
  std::vector<Page> returned_;
};

}  // namespace troupe
