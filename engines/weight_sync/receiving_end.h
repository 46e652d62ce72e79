#pragma once

#include <mutex>

#include "engines/weight_sync/notes.h"
#include "engines/weight_sync/wire.h"

namespace troupe::links {

/// This process's link to one sender. A failure drops it and throws TransferError, and `begin` then makes it again.
/// Safe to share between threads.
class ReceivingEnd {
 public:
  ReceivingEnd(std::shared_ptr<TensorExchange> exchange, std::string endpoint, LinkSettings settings)
      : exchange_(std::move(exchange)), endpoint_(std::move(endpoint)), settings_(std::move(settings)) {}

  /// The offer's names, or nothing if the two devices cannot be linked.
  std::optional<std::vector<std::string>> begin(std::uint64_t offer);
  at::Tensor fetch(std::uint64_t offer, const std::string& name, ComputeType type);
  void finish(std::uint64_t offer) noexcept;

 private:
  struct Connection {
    std::unique_ptr<Conversation> conversation;
    std::shared_ptr<Notes> notes;
    std::unique_ptr<Wire> wire;
  };

  void connect();
  Note ask(const Note& request);
  void guarded(const std::function<void()>& step);
  [[noreturn]] void fail(const std::string& problem) const;

  std::shared_ptr<TensorExchange> exchange_;
  std::string endpoint_;
  LinkSettings settings_;
  std::mutex mutex_;
  std::unique_ptr<Connection> connection_;
  bool declined_ = false;
};

}  // namespace troupe::links
