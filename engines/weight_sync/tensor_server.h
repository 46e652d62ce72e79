#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "engines/network/secure_sockets.h"
#include "engines/support/descriptor.h"
#include "engines/weight_sync/chunk_source.h"
#include "engines/weight_sync/offers.h"

namespace troupe::transfer {

struct ServerLimits {
  /// A stream whose receiver says nothing for so long is closed. It can be opened again while the offer stands.
  std::chrono::milliseconds idle_timeout = std::chrono::seconds(30);
  /// How many offers may stay in memory only because someone is still fetching them.
  std::size_t lingering_offers = 2;
  std::size_t streams = 1024;
};

/// Answers receivers. Its thread never blocks on a receiver, or on reading a tensor.
class TensorServer {
 public:
  TensorServer(SecureSockets& sockets, Offers& offers, ServerLimits limits = {});
  ~TensorServer();
  TensorServer(const TensorServer&) = delete;
  TensorServer& operator=(const TensorServer&) = delete;

  [[nodiscard]] const std::string& endpoint() const { return endpoint_; }

  /// Applies to the streams that start from now on.
  void set_link_sender(std::shared_ptr<LinkSender> links);

 private:
  using Clock = std::chrono::steady_clock;

  struct Stream {
    std::uint64_t offer = 0;
    std::shared_ptr<PinnedOffer> pin;
    std::unique_ptr<ChunkSource> source;
    std::string peer;
    std::uint64_t epoch = 0;
    std::uint64_t sent = 0;
    Clock::time_point heard;
  };

  void serve(std::stop_token stop);
  void wake() const;
  void handle(const std::string& peer, const Request& request);
  void open(const std::string& peer, const Request& request);
  Stream start_stream(std::uint64_t offer);
  void send(const std::string& peer, Chunk chunk);
  void answer(const std::string& peer, const Request& request, Reply reply);
  void close_where(const std::function<bool(std::uint64_t id, const Stream&)>& ends);
  void limit_lingering_offers();

  Offers& offers_;
  ServerLimits limits_;
  zmq::socket_t socket_;
  std::string endpoint_;
  Descriptor wakeups_;  ///< An eventfd.
  std::map<std::uint64_t, Stream> streams_;
  std::vector<std::unique_ptr<ChunkSource>> stopping_;
  std::mutex links_mutex_;
  std::shared_ptr<LinkSender> links_;
  std::jthread thread_;
};

}  // namespace troupe::transfer
