#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Stream.h>

#include <chrono>
#include <memory>

#include "engines/distributed/rank_group.h"
#include "engines/weight_sync/link_settings.h"

namespace troupe::links {

inline constexpr int receiver_rank = 0;
inline constexpr int sender_rank = 1;

/// A link's group of two ranks, over which values go one way. It is unusable once it has thrown.
class Wire {
 public:
  virtual ~Wire() = default;

  /// The wire has a stream of its own, so that no other waits for a peer.
  [[nodiscard]] virtual c10::Stream stream() const = 0;

  /// Sends or fills a contiguous tensor, and returns when that is done. Callers slice what would outlast the timeout.
  virtual void pass(const at::Tensor& values, std::chrono::milliseconds timeout) = 0;
};

/// NCCL on a GPU, and Gloo on a CPU. Blocks until a value has crossed.
std::unique_ptr<Wire> connect_wire(const LinkSettings& settings, int rank, std::uint64_t link);

/// Only in a CUDA build.
std::unique_ptr<Wire> connect_nccl_wire(const RankGroupSettings& ends);

}  // namespace troupe::links
