#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "engines/distributed/rank_group.h"

namespace troupe {

/// Ranks that are threads of one process, each with a device. They read each other's tensors directly, so they need no
/// network, and may share a GPU. A group of one starts no thread.
class ThreadGroup {
 public:
  explicit ThreadGroup(std::size_t size);
  ~ThreadGroup();
  ThreadGroup(const ThreadGroup&) = delete;
  ThreadGroup& operator=(const ThreadGroup&) = delete;

  /// For use within `run`, by that rank.
  [[nodiscard]] std::shared_ptr<RankGroup> group(std::size_t rank) const;

  /// Runs task(0) on this thread and each other rank's task on that rank's thread. If one throws, the others'
  /// collectives do too, and the first error is rethrown once all have ended.
  void run(const std::function<void(std::size_t rank)>& task);

 private:
  class SharedState;
  class Member;
  std::shared_ptr<SharedState> shared_;
};

}  // namespace troupe
