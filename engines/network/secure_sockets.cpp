#include "engines/network/secure_sockets.h"

#include <fmt/format.h>
#include <zmq_addon.hpp>

#include <array>
#include <iterator>
#include <utility>
#include <vector>

namespace troupe {
namespace {

constexpr int unresponsive_peer_milliseconds = 60'000;

/// Answers ZeroMQ's authentication requests (RFC 27) until the context is shut down.
void admit_only(zmq::socket_t requests, const std::string& curve_public) {
  constexpr std::size_t key_frame = 6;
  std::array<std::uint8_t, 32> bytes{};
  zmq_z85_decode(bytes.data(), curve_public.c_str());
  const zmq::message_t key(bytes.data(), bytes.size());
  while (true) {
    try {
      std::vector<zmq::message_t> request;
      if (!zmq::recv_multipart(requests, std::back_inserter(request))) continue;
      const bool known = request.size() > key_frame && request[key_frame] == key;
      const std::string id = request.at(1).to_string();
      const std::array<std::string_view, 6> parts = {"1.0", id, known ? "200" : "400", "", "", ""};
      zmq::multipart_t reply;
      for (const std::string_view part : parts) reply.addmem(part.data(), part.size());
      reply.send(requests);
    } catch (const zmq::error_t& error) {
      if (error.num() != EINTR) return;
    }
  }
}

}  // namespace

SecureSockets::SecureSockets(Network network) : network_(std::move(network)) {
  if (!network_.keys) return;
  zmq::socket_t requests(context_, zmq::socket_type::rep);
  requests.set(zmq::sockopt::linger, 0);
  requests.bind("inproc://zeromq.zap.01");
  authenticator_ = std::thread(admit_only, std::move(requests), network_.keys->curve_public);
}

SecureSockets::~SecureSockets() {
  context_.shutdown();
  if (authenticator_.joinable()) authenticator_.join();
}

zmq::socket_t SecureSockets::listen(zmq::socket_type type, std::int64_t max_message_bytes, int max_unread) {
  zmq::socket_t socket = open(type, max_message_bytes);
  socket.set(zmq::sockopt::sndhwm, max_unread);
  if (network_.keys) {
    socket.set(zmq::sockopt::curve_server, true);
    socket.set(zmq::sockopt::curve_secretkey, network_.keys->curve_secret);
    socket.set(zmq::sockopt::zap_domain, "troupe");
  }
  for (std::int32_t port = network_.ports.first;; ++port) {
    try {
      socket.bind(fmt::format("tcp://{}:{}", network_.address, port == 0 ? "*" : std::to_string(port)));
      return socket;
    } catch (const zmq::error_t& error) {
      if (error.num() == EADDRINUSE && port < network_.ports.last) continue;
      throw std::runtime_error(fmt::format("cannot listen on {}, ports {}-{}: {}; check cluster.network",
                                           network_.address, network_.ports.first, network_.ports.last, error.what()));
    }
  }
}

zmq::socket_t SecureSockets::connect(zmq::socket_type type, const std::string& endpoint,
                                     std::int64_t max_message_bytes) {
  zmq::socket_t socket = open(type, max_message_bytes);
  if (network_.keys) {
    socket.set(zmq::sockopt::curve_serverkey, network_.keys->curve_public);
    socket.set(zmq::sockopt::curve_publickey, network_.keys->curve_public);
    socket.set(zmq::sockopt::curve_secretkey, network_.keys->curve_secret);
  }
  socket.connect(endpoint);
  return socket;
}

std::string SecureSockets::endpoint_of(const zmq::socket_t& listener) {
  return listener.get(zmq::sockopt::last_endpoint);
}

zmq::socket_t SecureSockets::open(zmq::socket_type type, std::int64_t max_message_bytes) {
  zmq::socket_t socket(context_, type);
  socket.set(zmq::sockopt::linger, 0);
  socket.set(zmq::sockopt::maxmsgsize, max_message_bytes);
  // A frozen peer would otherwise keep whatever is queued for it in memory for ever.
  socket.set(zmq::sockopt::tcp_maxrt, unresponsive_peer_milliseconds);
  return socket;
}

}  // namespace troupe
