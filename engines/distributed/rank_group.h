#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "engines/devices/placement.h"

namespace at {
class Tensor;
}  // namespace at

namespace troupe {

/// A table that all the ranks of a group share, to find each other. Safe to share between threads.
class Rendezvous {
 public:
  virtual ~Rendezvous() = default;
  virtual void set(const std::string& key, const std::string& value) = 0;

  /// Waits until some rank has set it. Throws if the run ends first.
  virtual std::string get(const std::string& key) = 0;
};

struct RankGroupSettings {
  std::int64_t rank = 0;
  std::int64_t size = 1;
  std::string address = "127.0.0.1";       ///< Where this rank listens.
  std::shared_ptr<Rendezvous> rendezvous;  ///< Each group needs a table of its own.
  /// A rank that gives no sign of life for this long is lost. One that is merely busy keeps giving them.
  std::chrono::milliseconds silence_timeout = std::chrono::minutes(2);
  Placement placement;  ///< Tensors on a GPU go over NCCL, unless two ranks share that GPU.
  std::chrono::milliseconds device_timeout = std::chrono::minutes(10);  ///< Of a collective on NCCL.
  std::string device_identity;  ///< Of `placement`, as engines/devices/devices.h gives it.
};

enum class Reduction : std::uint8_t { sum, max };

/// Every rank must start the same collectives in the same order. They run in that order, in the background, and give
/// every rank the same bits. Their tensors are contiguous. Until the ticket has been waited for, leave them alone, and
/// give no other collective one that this one writes, unless both add to it. Once a rank is lost or has left, the group
/// is of no more use.
class RankGroup {
 public:
  /// Stands for a collective and all that were started before it.
  using Work = std::int64_t;

  virtual ~RankGroup() = default;

  [[nodiscard]] virtual std::int64_t rank() const = 0;
  [[nodiscard]] virtual std::int64_t size() const = 0;

  /// In place.
  virtual Work all_reduce(const at::Tensor& tensor, Reduction reduction) = 0;

  /// Fills `whole` with every rank's `own`, end to end, in the type of `whole`.
  virtual Work all_gather(const at::Tensor& own, const at::Tensor& whole) = 0;

  /// Adds this rank's part of every rank's `whole` to `own`.
  virtual Work reduce_scatter(const at::Tensor& whole, const at::Tensor& own) = 0;

  /// Throws if a rank is lost first, or this thread is interrupted. On a GPU it is the stream that waits.
  virtual void wait(Work work) = 0;

  /// The group of `members`, this rank among them. The first call blocks until all of them have made it.
  virtual std::shared_ptr<RankGroup> subgroup(const std::vector<std::int64_t>& members) = 0;
};

/// A c10d process group. Blocks until every rank has joined.
std::shared_ptr<RankGroup> join_rank_group(const RankGroupSettings& settings);

}  // namespace troupe
