#pragma once

#include <arpa/inet.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <functional>
#include <string>
#include <thread>
#include <vector>

namespace troupe::testing {

inline sockaddr_in loopback_address(int port) {
  return {
      .sin_family = AF_INET, .sin_port = htons(static_cast<std::uint16_t>(port)), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

/// A connection to the port that ends `endpoint`, on loopback.
inline int connect_on_loopback(const std::string& endpoint) {
  const sockaddr_in address = loopback_address(std::stoi(endpoint.substr(endpoint.rfind(':') + 1)));
  const int socket = ::socket(AF_INET, SOCK_STREAM, 0);
  if (::connect(socket, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
    ::shutdown(socket, SHUT_RDWR);
  return socket;
}

/// Passes connections on to a listener on loopback.
class TcpRelay {
 public:
  /// May change bytes on their way back from the listener, of which `passed` came before on that connection. Returning
  /// false cuts it.
  using Meddle = std::function<bool(std::string& bytes, std::size_t passed)>;

  TcpRelay(std::string target, Meddle meddle) : target_(std::move(target)), meddle_(std::move(meddle)) {
    sockaddr_in address = loopback_address(0);
    socklen_t size = sizeof address;
    auto* const name = reinterpret_cast<sockaddr*>(&address);
    if (::bind(listener_, name, size) != 0 || ::listen(listener_, 16) != 0 ||
        ::getsockname(listener_, name, &size) != 0) {
      throw std::runtime_error("the relay cannot listen");
    }
    endpoint_ = "tcp://127.0.0.1:" + std::to_string(ntohs(address.sin_port));
    acceptor_ = std::jthread([this] {
      std::vector<std::jthread> links;
      for (int client = 0; (client = ::accept(listener_, nullptr, nullptr)) >= 0;) {
        links.emplace_back([this, client](std::stop_token stop) { pass(client, std::move(stop)); });
      }
    });
  }

  ~TcpRelay() {
    ::shutdown(listener_, SHUT_RDWR);
    acceptor_.join();
    ::close(listener_);
  }
  TcpRelay(const TcpRelay&) = delete;
  TcpRelay& operator=(const TcpRelay&) = delete;

  [[nodiscard]] const std::string& endpoint() const { return endpoint_; }

 private:
  void pass(int client, std::stop_token stop) const {
    std::array<pollfd, 2> ends{{{client, POLLIN, 0}, {connect_on_loopback(target_), POLLIN, 0}}};
    std::size_t passed = 0;
    for (bool open = true; open && !stop.stop_requested();) {
      if (::poll(ends.data(), ends.size(), 20) <= 0) continue;
      const std::size_t from = ends[0].revents != 0 ? 0 : 1;
      std::string bytes(65536, '\0');
      const ssize_t count = ::read(ends[from].fd, bytes.data(), bytes.size());
      if (count <= 0) break;
      bytes.resize(count);
      if (from == 1) {
        open = meddle_(bytes, passed);
        passed += count;
      }
      ::send(ends[1 - from].fd, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    }
    for (const pollfd& end : ends) ::close(end.fd);
  }

  std::string target_;
  Meddle meddle_;
  int listener_ = ::socket(AF_INET, SOCK_STREAM, 0);
  std::string endpoint_;
  std::jthread acceptor_;
};

}  // namespace troupe::testing
