#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

namespace troupe {

/// A request without its body.
struct HttpRequest {
  std::string method;
  std::string path;  ///< Percent-decoded, as is `query`.
  std::map<std::string, std::string> query;
  std::map<std::string, std::string> headers;  ///< By their names in lower case.
  std::optional<uid_t> user;                   ///< The owner of the client's socket, if it is on this host.

  /// Empty if it is absent.
  [[nodiscard]] std::string header(const std::string& name) const;
  /// The key in `Authorization: Bearer KEY`, or else in `X-API-Key`.
  [[nodiscard]] std::string api_key() const;
};

struct HttpResponse {
  int status = 200;
  std::string body;
  std::string type = "application/json";
  std::filesystem::path file;  ///< If set, this file is sent in place of `body`.

  /// If set, `body` is a piece of a streamed answer, and this is called once it has been written, or with false if the
  /// client is gone. The first piece gives the status and the type, and the last piece is the one without this.
  std::function<void(bool sent)> then;
};

/// To be called on the server's thread, at any time: once, or for each piece of a streamed answer. The client may be
/// gone by then.
using Respond = std::function<void(HttpResponse)>;

class HttpHandler {
 public:
  virtual ~HttpHandler() = default;

  /// Sees the headers before the body is read. An answer with any status but 200 ends the request.
  [[nodiscard]] virtual HttpResponse admit(const HttpRequest& request) const = 0;
  /// `prepare` does the work that grows with the body, on any thread. Its result does the rest, on the server's thread.
  using Handling = std::function<void(const Respond&)>;
  [[nodiscard]] virtual Handling prepare(HttpRequest request, const std::string& body) = 0;
  /// The answer to a request whose body is too large to be read.
  virtual HttpResponse on_too_large(const HttpRequest& request) = 0;

  /// Whether requests need their `user`, which takes a look-up for each connection.
  [[nodiscard]] virtual bool needs_users() const { return false; }
  /// Called about once a second.
  virtual void tick() = 0;
};

/// HTTP/1.1 for any number of connections, on one thread. Large bodies are read a few at a time, and prepared on
/// other threads.
class HttpServer {
 public:
  /// Listens. Throws InputError if it cannot.
  HttpServer(const std::string& host, std::uint16_t port, std::uint64_t max_body_bytes);
  ~HttpServer();
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;

  [[nodiscard]] std::string url() const;

  /// Serves on the calling thread until `stop`. Whatever holds a Respond must be destroyed before the server is.
  void run(HttpHandler& handler);

  /// These two may be called from any thread.
  void post(std::function<void()> job);
  void stop();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace troupe
