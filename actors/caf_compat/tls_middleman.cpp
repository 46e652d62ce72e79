#include "actors/caf_compat/tls_middleman.h"

#include <caf/io/basp_broker.hpp>
#include <caf/io/middleman.hpp>
#include <caf/io/middleman_actor_impl.hpp>
#include <caf/io/network/doorman_impl.hpp>
#include <caf/io/network/stream_impl.hpp>
#include <caf/openssl/session.hpp>
#include <openssl/err.h>

#include <utility>

namespace troupe {
namespace {

namespace net = caf::io::network;

/// The transport policy of CAF's stream. It clears OpenSSL's error queue before each read and write.
struct ClearingTransport {
  caf::openssl::session_ptr tls;

  net::rw_state read_some(std::size_t& count, net::native_socket socket, void* bytes, std::size_t size) const {
    ERR_clear_error();
    return tls->read_some(count, socket, bytes, size);
  }

  net::rw_state write_some(std::size_t& count, net::native_socket socket, const void* bytes, std::size_t size) const {
    ERR_clear_error();
    return tls->write_some(count, socket, bytes, size);
  }

  [[nodiscard]] bool must_read_more(net::native_socket socket, std::size_t size) const {
    return tls->must_read_more(socket, size);
  }
};

class TlsConnection final : public caf::io::scribe {
 public:
  /// Null if the handshake cannot begin. The socket is closed then, or else with the connection.
  static caf::io::scribe_ptr over(net::default_multiplexer& loop, net::native_socket socket, bool accepted) {
    net::nonblocking(socket, true);
    ERR_clear_error();
    caf::openssl::session_ptr tls = caf::openssl::make_session(loop.system(), socket, accepted);
    if (tls) return caf::make_counted<TlsConnection>(loop, socket, ClearingTransport{std::move(tls)});
    net::close_socket(socket);
    return nullptr;
  }

  TlsConnection(net::default_multiplexer& loop, net::native_socket socket, ClearingTransport transport)
      : scribe(net::conn_hdl_from_socket(socket)), stream_(loop, socket, std::move(transport)) {}

  void configure_read(caf::io::receive_policy::config policy) override {
    stream_.configure_read(policy);
    if (std::exchange(reading_, true)) return;
    stream_.start(this);
    stream_.force_empty_write(this);  // The handshake may have bytes to send before the broker has any.
  }

  void graceful_shutdown() override {
    stream_.graceful_shutdown();
    detach(&stream_.backend(), /*invoke_detach_message=*/false);
  }

  std::vector<char>& rd_buf() override { return stream_.rd_buf(); }
  std::vector<char>& wr_buf() override { return stream_.wr_buf(); }
  void flush() override { stream_.flush(this); }
  void ack_writes(bool enable) override { stream_.ack_writes(enable); }
  void add_to_loop() override { stream_.activate(this); }
  void remove_from_loop() override { stream_.passivate(); }

  [[nodiscard]] std::string addr() const override { return or_default(net::remote_addr_of_fd(stream_.fd())); }
  [[nodiscard]] std::uint16_t port() const override { return or_default(net::remote_port_of_fd(stream_.fd())); }

 private:
  template <class Value>
  static Value or_default(const caf::expected<Value>& value) {
    return value ? *value : Value{};
  }

  net::stream_impl<ClearingTransport> stream_;
  bool reading_ = false;
};

class TlsListener final : public net::doorman_impl {
 public:
  using doorman_impl::doorman_impl;

  bool new_connection() override {
    if (detached()) return false;
    net::default_multiplexer& loop = acceptor_.backend();
    const caf::io::scribe_ptr connection = TlsConnection::over(loop, acceptor_.accepted_socket(), /*accepted=*/true);
    if (!connection) return false;
    parent()->add_scribe(connection);
    return doorman::new_connection(&loop, connection->hdl());  // NOLINT(bugprone-parent-virtual-call)
  }
};

class TlsMiddleman final : public caf::io::middleman_actor_impl {
 public:
  TlsMiddleman(caf::actor_config& config, caf::actor broker) : middleman_actor_impl(config, std::move(broker)) {
    // The base class ignores exit messages, so a connection attempt without an answer would keep the system alive.
    set_exit_handler([this](const caf::exit_msg& message) { quit(message.reason); });
  }

 private:
  caf::expected<caf::io::scribe_ptr> connect(const std::string& host, std::uint16_t port) override {
    const caf::expected<net::native_socket> socket = net::new_tcp_connection(host, port);
    if (!socket) return socket.error();
    caf::io::scribe_ptr connection = TlsConnection::over(loop(), *socket, /*accepted=*/false);
    if (!connection) return caf::sec::cannot_connect_to_node;
    return connection;
  }

  caf::expected<caf::io::doorman_ptr> open(std::uint16_t port, const char* address, bool reuse) override {
    const caf::expected<net::native_socket> socket = net::new_tcp_acceptor_impl(port, address, reuse);
    if (!socket) return socket.error();
    return caf::make_counted<TlsListener>(loop(), *socket);
  }

  net::default_multiplexer& loop() { return static_cast<net::default_multiplexer&>(system().middleman().backend()); }
};

}  // namespace

caf::io::middleman_actor spawn_tls_middleman(caf::actor_system& system) {
  // The actor has its own thread, because connecting blocks.
  return system.spawn<TlsMiddleman, caf::detached>(
      system.middleman().named_broker<caf::io::basp_broker>(caf::atom("BASP")));
}

}  // namespace troupe
