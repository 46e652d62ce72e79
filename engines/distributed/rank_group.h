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

/// A key-value table that all the ranks of a group share, to find each other. Safe to share between threads.
class Rendezvous {
 public:
  virtual ~Rendezvous() = default;
  virtual void set(const std::string& key, const std::string& value) = 0;

  /// Waits until some rank has set the key. Throws if the run ends first.
  virtual std::string get(const std::string& key) = 0;
};

struct RankGroupSettings {
  std::int64_t rank = 0;
  std::int64_t size = 1;
  std::string address = "127.0.0.1";       ///< Where this rank listens.
  std::shared_ptr<Rendezvous> rendezvous;  ///< Each group needs a table of its own.
  /// A rank that sends no heartbeat for this long is lost. A rank that is merely busy keeps sending them.
  std::chrono::milliseconds silence_timeout = std::chrono::minutes(2);
  Placement placement;  ///< Tensors on a GPU go over NCCL, unless two ranks share that GPU.
  std::chrono::milliseconds device_timeout = std::chrono::minutes(10);  ///< For each collective on NCCL.
  std::string device_identity;  ///< `device_identity(placement)`, from engines/devices/devices.h.
};

enum class Reduction : std::uint8_t { sum, max };

/// Every rank must start the same collectives in the same order. They run in that order, in the background, and give
/// every rank the same bits. Their tensors are contiguous. Until a collective's Work has been waited for, do not touch
/// its tensors, and do not give its output to another collective, unless both only add to it. Once a rank is lost or
/// has left, the group is unusable.
class RankGroup {
 public:
  /// A handle to a collective. Waiting for it also waits for all the collectives that were started before it.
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

  /// Throws if a rank is lost first, or this thread is interrupted. On a GPU the stream waits, not the host.
  virtual void wait(Work work) = 0;

  /// The group of `members`, which must include this rank. The first call blocks until all members have made that call.
  virtual std::shared_ptr<RankGroup> subgroup(const std::vector<std::int64_t>& members) = 0;
};

/// A c10d process group. Blocks until every rank has joined.
std::shared_ptr<RankGroup> join_rank_group(const RankGroupSettings& settings);

}  // namespace troupe
