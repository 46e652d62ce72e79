#pragma once

#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "engines/support/interrupt.h"

namespace troupe {

/// Lends each of its items to one thread at a time, the last one returned first, so that few are ever used.
template <class Item>
class LendingPool {
 public:
  explicit LendingPool(std::vector<std::shared_ptr<Item>> items) : idle_(std::move(items)) {}

  /// Waits for an idle item, or throws Interrupted. The item returns to the pool when the pointer is destroyed.
  std::shared_ptr<Item> borrow() {
    std::unique_lock lock(mutex_);
    while (!returned_.wait_for(lock, std::chrono::milliseconds(50), [this] { return !idle_.empty(); })) {
      throw_if_interrupted();
    }
    const std::shared_ptr<Item> item = std::move(idle_.back());
    idle_.pop_back();
    lock.unlock();
    return std::shared_ptr<Item>(item.get(), [this, item](Item* /*same*/) {
      const std::scoped_lock returning(mutex_);
      idle_.push_back(item);
      returned_.notify_one();
    });
  }

 private:
  std::mutex mutex_;
  std::condition_variable returned_;
  std::vector<std::shared_ptr<Item>> idle_;
};

}  // namespace troupe
