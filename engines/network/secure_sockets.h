#pragma once

#include <zmq.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <thread>

#include "engines/network/network.h"

namespace troupe {

/// Makes ZeroMQ sockets that talk, through CURVE, only to holders of the run's keys. The sockets must not outlive this
/// object.
class SecureSockets {
 public:
  explicit SecureSockets(Network network);
  ~SecureSockets();
  SecureSockets(const SecureSockets&) = delete;
  SecureSockets& operator=(const SecureSockets&) = delete;

  /// A peer that sends more than `max_message_bytes` is dropped. Throws, naming the ports, if none is free.
  /// `max_unread` bounds each peer's queue. Never set that later: ZeroMQ then writes to connections that it has freed.
  zmq::socket_t listen(zmq::socket_type type, std::int64_t max_message_bytes, int max_unread = 1000);
  zmq::socket_t connect(zmq::socket_type type, const std::string& endpoint, std::int64_t max_message_bytes);

  [[nodiscard]] const Network& network() const { return network_; }

  static std::string endpoint_of(const zmq::socket_t& listener);

 private:
  zmq::socket_t open(zmq::socket_type type, std::int64_t max_message_bytes);

  Network network_;
  zmq::context_t context_;
  std::thread authenticator_;
};

}  // namespace troupe
