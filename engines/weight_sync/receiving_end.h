#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "engines/weight_sync/chunk_stream.h"
#include "engines/weight_sync/wire.h"

namespace troupe::links {

/// This process's link to one sender. A failure drops it and throws TransferError, and the next `fetch` makes it again.
/// Safe to share between threads.
class ReceivingEnd {
 public:
  ReceivingEnd(std::string endpoint, LinkSettings settings)
      : endpoint_(std::move(endpoint)), settings_(std::move(settings)) {}

  /// The names of the stream's offer, or nothing if the two devices cannot be linked.
  std::optional<std::vector<std::string>> names(transfer::ChunkStream& stream);

  /// The tensor `item` and those that share its bucket, in order. `type` must be the stream's.
  std::vector<at::Tensor> fetch(transfer::ChunkStream& stream, std::uint64_t item, at::ScalarType type);

 private:
  std::vector<at::Tensor> receive(const transfer::Reply& header, const at::Tensor& room);

  std::string endpoint_;
  LinkSettings settings_;
  std::mutex mutex_;
  bool declined_ = false;
  std::uint64_t link_ = 0;  ///< The link id of `wire_`, or 0 if there is no working one.
  std::unique_ptr<Wire> wire_;
};

}  // namespace troupe::links
