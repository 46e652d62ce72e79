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

  /// Make and read the wire's tensors on this stream, so that the engine's own stream never waits for a peer.
  [[nodiscard]] virtual c10::Stream stream() const = 0;

  /// Sends or fills a contiguous tensor, and returns when that is done.
  virtual void pass(const at::Tensor& values, std::chrono::milliseconds timeout) = 0;
};

/// NCCL on a GPU, and Gloo on a CPU. Blocks until a value has crossed.
std::unique_ptr<Wire> connect_wire(const LinkSettings& settings, int rank, std::uint64_t link);

/// Only in a CUDA build.
std::unique_ptr<Wire> connect_nccl_wire(const RankGroupSettings& ends);

/// Slices bound the time that one `pass` may take, and the sender's memory for a dtype conversion.
template <class Visit>
void for_each_slice(const at::Tensor& tensor, const Visit& visit) {
  constexpr std::int64_t step = std::int64_t{1} << 24;
  const at::Tensor flat = tensor.view(-1);
  for (std::int64_t first = 0; first < flat.numel(); first += step) visit(flat.slice(0, first, first + step));
}

/// The stream on which engines compute.
inline c10::Stream engines_stream(c10::Device device) {
  return c10::Stream(c10::Stream::DEFAULT, device);
}

}  // namespace troupe::links
