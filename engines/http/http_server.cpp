#include "engines/http/http_server.h"

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/core/string.hpp>
#include <boost/beast/core/tcp_stream.hpp>
#include <boost/beast/http/file_body.hpp>
#include <boost/beast/http/message_generator.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <fcntl.h>
#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <chrono>
#include <list>
#include <optional>
#include <utility>

#include "engines/http/socket_owner.h"
#include "engines/support/error.h"
#include "engines/support/lower_case.h"
#include "engines/support/open_file_limit.h"
#include "engines/support/percent_decoded.h"

namespace troupe {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
namespace http = beast::http;
using Tcp = asio::ip::tcp;
using Error = beast::error_code;

/// The timeout of each read or write. Clients close idle connections sooner, so the server never closes one just as a
/// request is sent.
constexpr std::chrono::minutes io_timeout{10};
/// A shorter timeout, because a large body holds memory that other requests wait for.
constexpr std::chrono::seconds large_body_timeout{15};
constexpr std::chrono::seconds tick_interval{1};
constexpr std::size_t drain_bytes = 1 << 16;
/// A body up to this size takes milliseconds to decode.
constexpr std::uint64_t small_body_bytes = 1 << 20;
constexpr std::uint64_t largest_bodies_at_once = 4;
constexpr std::size_t decoding_threads = 2;

/// Returns what precedes `separator`, and leaves what follows it.
std::string_view cut(std::string_view& text, char separator) {
  const std::string_view first = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), first.size() + 1));
  return first;
}

HttpRequest head_of(const http::request<http::string_body>& message) {
  std::string_view target = message.target();
  HttpRequest request{.method = std::string(message.method_string()), .path = percent_decoded(cut(target, '?'))};
  while (!target.empty()) {
    std::string_view pair = cut(target, '&');
    const std::string name = percent_decoded(cut(pair, '='));
    request.query[name] = percent_decoded(pair);
  }
  for (const auto& field : message) {
    request.headers[lower_case(field.name_string())] = std::string(field.value());
  }
  return request;
}

/// `text` must need no escape in JSON.
HttpResponse transport_error(int status, const std::string& text) {
  return {.status = status, .body = R"({"detail":")" + text + R"("})"};
}

template <class Body>
http::message_generator message_of(const HttpResponse& response, typename Body::value_type body, bool keep_alive) {
  http::response<Body> message;
  message.result(static_cast<unsigned>(response.status));
  message.set(http::field::content_type, response.type);
  message.keep_alive(keep_alive);
  message.body() = std::move(body);
  message.prepare_payload();
  return message;
}

http::message_generator message_of(HttpResponse response, bool keep_alive) {
  if (!response.file.empty()) {
    http::file_body::value_type file;
    Error error;
    file.open(response.file.c_str(), beast::file_mode::scan, error);
    if (!error) return message_of<http::file_body>(response, std::move(file), keep_alive);
    response = transport_error(404, "the file cannot be read: " + error.message());
  }
  std::string body = std::move(response.body);
  return message_of<http::string_body>(response, std::move(body), keep_alive);
}

/// Keeps the node processes that the server starts from inheriting its port and its clients' connections.
void close_on_exec(int descriptor) {
  ::fcntl(descriptor, F_SETFD, FD_CLOEXEC);
}

/// Bounds the bytes of the large bodies that are being read or decoded. The others wait in their sockets.
class BodyBudget {
 public:
  explicit BodyBudget(std::uint64_t bytes) : free_(bytes) {}

  void take(std::uint64_t bytes, std::function<void()> then) {
    waiting_.emplace_back(bytes, std::move(then));
    give_back(0);
  }

  void give_back(std::uint64_t bytes) {
    free_ += bytes;
    for (auto next = waiting_.begin(); next != waiting_.end();) {
      if (next->first > free_) {
        ++next;
        continue;
      }
      free_ -= next->first;
      next->second();
      next = waiting_.erase(next);
    }
  }

 private:
  std::uint64_t free_;
  std::list<std::pair<std::uint64_t, std::function<void()>>> waiting_;
};

/// What the connections share while the server runs.
struct Service {
  HttpHandler& handler;
  std::uint64_t max_body_bytes;
  BodyBudget body_budget{largest_bodies_at_once * max_body_bytes};
  asio::thread_pool decoders{decoding_threads};
};

std::optional<uid_t> user_of(const Tcp::socket& socket) {
  Error error;
  const Tcp::endpoint client = socket.remote_endpoint(error);
  if (error || !client.address().is_loopback()) return std::nullopt;
  return socket_owner(client, socket.local_endpoint(error));
}

class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Tcp::socket socket, Service& service)
      : user_(service.handler.needs_users() ? user_of(socket) : std::nullopt),
        stream_(std::move(socket)),
        service_(service) {}

  void read_head() {
    parser_.emplace().body_limit(service_.max_body_bytes);
    stream_.expires_after(io_timeout);
    http::async_read_header(stream_, buffer_, *parser_, then(&Connection::on_head));
  }

 private:
  using Step = void (Connection::*)();
  using Continuation = std::function<void(Error, std::size_t)>;

  Continuation then(Step next) {
    return [self = shared_from_this(), next](Error error, std::size_t) {
      if (error) {
        self->on_error(error);
      } else {
        ((*self).*next)();
      }
    };
  }

  /// Any error but those of HTTP itself means that the client is gone.
  void on_error(Error error) {
    HttpResponse refusal = error == http::error::body_limit ? service_.handler.on_too_large(head()) : HttpResponse();
    release_body();
    if (error == http::error::body_limit) {
      send(std::move(refusal), false);
    } else if (error == http::error::partial_message) {
      spdlog::warn("a client went away in the middle of a request");
    } else if (error.category() == Error(http::error::bad_method).category() && error != http::error::end_of_stream) {
      send(transport_error(400, "this is not an HTTP/1.1 request: " + error.message()), false);
    }
  }

  [[nodiscard]] HttpRequest head() const {
    HttpRequest request = head_of(parser_->get());
    request.user = user_;
    return request;
  }

  void on_head() {
    request_ = head();
    if (HttpResponse refusal = service_.handler.admit(request_); refusal.status != 200) {
      send(std::move(refusal), false);
      return;
    }
    const std::uint64_t bytes = parser_->chunked() ? service_.max_body_bytes : parser_->content_length().value_or(0);
    if (bytes <= small_body_bytes) {
      read_body();
      return;
    }
    budget_taken_ = bytes;
    buffer_.reserve(drain_bytes);  // A read takes no more than the buffer holds.
    service_.body_budget.take(bytes, [self = shared_from_this()] {
      self->parser_->eager(true);
      self->read_body();
    });
  }

  void read_body() {
    if (parser_->is_done()) {
      on_body();
      return;
    }
    stream_.expires_after(budget_taken_ > 0 ? large_body_timeout : io_timeout);
    http::async_read_some(stream_, buffer_, *parser_, then(&Connection::read_body));
  }

  void on_body() {
    keep_alive_ = parser_->get().keep_alive();
    if (parser_->get().body().size() <= small_body_bytes) {
      handle(prepare());
      return;
    }
    asio::post(service_.decoders, [self = shared_from_this(), home = stream_.get_executor()]() mutable {
      HttpHandler::Handling handling = self->prepare();
      asio::post(home, [again = std::move(self), rest = std::move(handling)] { again->handle(rest); });
    });
  }

  HttpHandler::Handling prepare() { return service_.handler.prepare(std::move(request_), parser_->get().body()); }

  void handle(const HttpHandler::Handling& handling) {
    release_body();
    handling([self = shared_from_this()](HttpResponse response) {
      if (response.then || self->streams_) {
        self->send_piece(std::move(response));
      } else {
        self->send(std::move(response), self->keep_alive_);
      }
    });
  }

  void release_body() {
    parser_.reset();
    if (budget_taken_ > 0) service_.body_budget.give_back(std::exchange(budget_taken_, 0));
  }

  void send(HttpResponse response, bool keep_alive) {
    keep_alive_ = keep_alive;
    outgoing_.emplace(message_of(std::move(response), keep_alive));
    write_some();
  }

  void send_piece(HttpResponse piece) {
    piece_.clear();
    if (!streams_) {
      piece_ = fmt::format(
          "HTTP/1.1 {} OK\r\nContent-Type: {}\r\nCache-Control: no-cache\r\nTransfer-Encoding: chunked\r\n\r\n",
          piece.status, piece.type);
    }
    if (!piece.body.empty()) piece_ += fmt::format("{:x}\r\n{}\r\n", piece.body.size(), piece.body);
    streams_ = piece.then != nullptr;
    if (!streams_) piece_ += "0\r\n\r\n";
    stream_.expires_after(io_timeout);
    asio::async_write(
        stream_, asio::buffer(piece_),
        Continuation([self = shared_from_this(), next = std::move(piece.then)](Error failed, std::size_t) {
          if (next) {
            next(!failed);
          } else if (!failed) {
            self->on_sent();
          }
        }));
  }

  /// Writes in pieces, so that the timeout applies to each piece and not to a whole download.
  void write_some() {
    stream_.expires_after(io_timeout);
    if (outgoing_->is_done()) {
      on_sent();
      return;
    }
    Error error;
    const auto pieces = outgoing_->prepare(error);
    if (error) return;
    stream_.async_write_some(pieces, Continuation([self = shared_from_this()](Error failed, std::size_t bytes) {
                               if (failed) return;
                               self->outgoing_->consume(bytes);
                               self->write_some();
                             }));
  }

  void on_sent() {
    outgoing_.reset();
    if (keep_alive_) {
      read_head();
      return;
    }
    Error ignored;
    std::ignore = stream_.socket().shutdown(Tcp::socket::shutdown_send, ignored);
    drain();
  }

  /// Discards input. Closing with unread bytes would reset the connection before the client sees why it was refused.
  void drain() { stream_.async_read_some(buffer_.prepare(drain_bytes), then(&Connection::drain)); }

  std::optional<uid_t> user_;
  beast::tcp_stream stream_;
  Service& service_;
  std::uint64_t budget_taken_ = 0;
  beast::flat_buffer buffer_;
  std::optional<http::request_parser<http::string_body>> parser_;
  HttpRequest request_;
  std::optional<http::message_generator> outgoing_;
  std::string piece_;
  bool streams_ = false;
  bool keep_alive_ = false;
};

}  // namespace

struct HttpServer::Parts {
  asio::io_context context;
  Tcp::acceptor acceptor{context};
  asio::steady_timer timer{context};
  std::uint64_t max_body_bytes = 0;
  bool accepting = false;

  void accept(Service& service) {
    accepting = true;
    acceptor.async_accept([this, &service](Error error, Tcp::socket socket) {
      if (error) {
        spdlog::warn("cannot accept a connection: {}", error.message());
        accepting = false;  // Until the next tick.
        return;
      }
      close_on_exec(socket.native_handle());
      std::ignore = socket.set_option(Tcp::no_delay(true), error);
      std::make_shared<Connection>(std::move(socket), service)->read_head();
      accept(service);
    });
  }

  void tick(Service& service) {
    timer.expires_after(tick_interval);
    timer.async_wait([this, &service](Error) { tick(service); });
    if (!accepting) accept(service);
    service.handler.tick();
  }
};

std::string HttpRequest::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

std::string HttpRequest::api_key() const {
  constexpr std::string_view scheme = "Bearer ";
  const std::string given = header("authorization");
  return beast::iequals(given.substr(0, scheme.size()), scheme) ? given.substr(scheme.size()) : header("x-api-key");
}

HttpServer::HttpServer(const std::string& host, std::uint16_t port, std::uint64_t max_body_bytes)
    : parts_(std::make_unique<Parts>()) {
  raise_open_file_limit();
  parts_->max_body_bytes = max_body_bytes;
  Tcp::acceptor& acceptor = parts_->acceptor;
  try {
    const Tcp::endpoint endpoint(asio::ip::make_address(host == "localhost" ? "127.0.0.1" : host), port);
    acceptor.open(endpoint.protocol());
    close_on_exec(acceptor.native_handle());
    acceptor.set_option(Tcp::acceptor::reuse_address(true));
    acceptor.bind(endpoint);
    acceptor.listen();
  } catch (const boost::system::system_error& error) {
    throw InputError(fmt::format("cannot listen on port {} of {}: {}", port, host, error.code().message()));
  }
}

HttpServer::~HttpServer() = default;

std::string HttpServer::url() const {
  const Tcp::endpoint endpoint = parts_->acceptor.local_endpoint();
  const std::string host = endpoint.address().to_string();
  return fmt::format("http://{}:{}", endpoint.address().is_v6() ? "[" + host + "]" : host, endpoint.port());
}

void HttpServer::run(HttpHandler& handler) {
  Service service{.handler = handler, .max_body_bytes = parts_->max_body_bytes};
  post([this, &service] { parts_->tick(service); });
  while (!parts_->context.stopped()) {
    try {
      parts_->context.run();
    } catch (const std::exception& error) {
      spdlog::error("the server goes on after an error: {}", error.what());
    }
  }
}

void HttpServer::post(std::function<void()> job) {
  asio::post(parts_->context, std::move(job));
}

void HttpServer::stop() {
  parts_->context.stop();
}

}  // namespace troupe
