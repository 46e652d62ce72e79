#pragma once

#include <atomic>
#include <chrono>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "engines/network/secure_sockets.h"
#include "engines/weight_sync/tensor_exchange.h"
#include "engines/weight_sync/transfer_protocol.h"

namespace troupe::transfer {

/// Connects a TensorExchange to other processes. The exchange's claims share it, since their sockets may outlive the
/// exchange.
class Dialer {
 public:
  explicit Dialer(const Network& network) : sockets_(network) {}

  SecureSockets& sockets() { return sockets_; }
  zmq::socket_t connect(const std::string& endpoint);

  /// Sends `request` without waiting for its answer.
  void notify(const std::string& endpoint, const Request& request) noexcept;

  /// Gives the last notifications a moment to arrive.
  void close();
  [[nodiscard]] bool closed() const { return closed_; }

 private:
  struct Notice {
    zmq::socket_t socket;
    std::chrono::steady_clock::time_point expiry;
  };

  SecureSockets sockets_;
  std::atomic<bool> closed_ = false;
  std::mutex mutex_;
  std::deque<Notice> unanswered_;
};

/// The receiving end of a stream, for one thread at a time. It pins the offer from its first fetch until it ends.
class ChunkStream {
 public:
  using Take = std::function<void(const Reply& header, const zmq::message_t& payload)>;

  ChunkStream(std::shared_ptr<Dialer> dialer, const TensorsAddress& address, TransferType type);
  ~ChunkStream();
  ChunkStream(const ChunkStream&) = delete;
  ChunkStream& operator=(const ChunkStream&) = delete;

  /// Gives `take` each of the item's chunks, checked, once and in order. Throws TransferError.
  void fetch(std::uint64_t item, const Take& take);

  /// Has the next `fetch` ask for a bucket over `link`, or over a new one if that is 0. Request explains the sizes.
  void use_link(std::string device, std::uint64_t link, std::int64_t room = 0, std::int64_t slice = 0);

  /// True if `item` is on its way already.
  [[nodiscard]] bool is_at(std::uint64_t item) const { return flowing_ && request_.item == item; }

 private:
  enum class Verdict : std::uint8_t { next_chunk, nothing_new, damaged };

  void open(bool reconnect);
  void send(Ask ask);
  std::vector<zmq::message_t> receive();
  [[nodiscard]] Verdict judge(const Reply& reply, const zmq::message_t& payload) const;
  void advance(const Reply& reply, const zmq::message_t& payload);
  [[noreturn]] void fail(const std::string& problem) const;

  std::shared_ptr<Dialer> dialer_;
  std::string endpoint_;
  zmq::socket_t socket_;
  Request request_;  ///< Its item and offset are those of the next chunk.
  std::uint64_t received_ = 0;
  std::uint64_t item_count_ = 0;
  bool flowing_ = false;
};

}  // namespace troupe::transfer
