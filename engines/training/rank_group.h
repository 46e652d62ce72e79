#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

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
};

enum class Reduction : std::uint8_t { sum, max };

/// A c10d process group. Every rank must start the same collectives in the same order. They run in that order, in the
/// background, and give every rank the same bits. Once a rank is lost or has left, the group is of no more use.
class RankGroup {
 public:
  /// Stands for a collective and all that were started before it.
  using Ticket = std::int64_t;

  virtual ~RankGroup() = default;

  /// In place. Leave the tensor alone until the ticket has been waited for.
  virtual Ticket all_reduce(const at::Tensor& tensor, Reduction reduction) = 0;

  /// Throws if a rank is lost first, or this thread is interrupted.
  virtual void wait(Ticket ticket) = 0;
};

/// Blocks until every rank has joined.
std::shared_ptr<RankGroup> join_rank_group(const RankGroupSettings& settings);

}  // namespace troupe
