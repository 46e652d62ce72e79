#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "engines/network/network.h"
#include "engines/network/transfer_error.h"
#include "messages/weights.h"

namespace troupe {

namespace transfer {
class ChunkStream;
class LinkSender;
}  // namespace transfer

/// How long an offer stands. A transfer that has begun also keeps its tensors, until it ends or goes silent.
enum class Hold : std::uint8_t { while_alive, until_released };

/// `bf16` rounds on the way, and halves the traffic.
enum class TransferType : std::uint8_t { fp32, bf16 };

struct ClaimOptions {
  TransferType type = TransferType::fp32;
  bool releases = false;  ///< Releases the offer when the claim is destroyed, without waiting.
};

/// Moves tensors between processes over ZeroMQ. A message carries only their address, and the receiver pulls them in
/// checksummed chunks of 512 KiB, at most 16 of them unacknowledged. A tensor may have 2^32 values, and the names of an
/// offer 16 MiB. Each process has one; safe to share between threads.
class TensorExchange {
 public:
  /// Listens, and serves on threads of its own. Throws if it cannot listen.
  explicit TensorExchange(const Network& network);
  ~TensorExchange();
  TensorExchange(const TensorExchange&) = delete;
  TensorExchange& operator=(const TensorExchange&) = delete;

  /// Never blocks. Tensors that are offered again keep their address, and each `until_released` offer needs its own
  /// release. Tensors that came from `claim` are not offered again: their original address is returned.
  TensorsAddress offer(const std::shared_ptr<const NamedTensors>& tensors, Hold hold);

  /// Never blocks or throws. Returns a lazy view of the offered tensors, called a claim. Its `names` and `read` fetch,
  /// heed an InterruptScope, and throw TransferError; reading in the order of `names` is the fastest. It may outlive
  /// the exchange, and then throws. An address in this process gives the very tensors that were offered.
  std::shared_ptr<const NamedTensors> claim(const TensorsAddress& address, ClaimOptions options);

  /// Where `tensors` are, if they are a claim on another process, or are joined from such claims.
  static std::optional<TensorsAddress> origin_of(const NamedTensors& tensors);

  /// The type in which a claim on another process fetches. Empty for any other tensors, including joined ones.
  static std::optional<TransferType> type_of(const NamedTensors& tensors);

  /// These two are for WeightLinks. Until there is a sender, this process tells receivers that it cannot link.
  void set_link_sender(std::shared_ptr<transfer::LinkSender> links);
  std::unique_ptr<transfer::ChunkStream> open_stream(const TensorsAddress& address, TransferType type);

 private:
  struct Parts;
  std::shared_ptr<Parts> parts_;
};

}  // namespace troupe
