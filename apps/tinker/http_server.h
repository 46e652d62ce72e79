#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

namespace troupe::tinker {

/// All but the body.
struct HttpRequest {
  std::string method;
  std::string path;  ///< With its escapes undone, as are the query's.
  std::map<std::string, std::string> query;
  std::map<std::string, std::string> headers;  ///< By their names in lower case.
  std::optional<uid_t> user;                   ///< Who holds the connection, if they are on this host.

  /// Empty if it is absent.
  [[nodiscard]] std::string header(const std::string& name) const;
};

struct HttpResponse {
  int status = 200;
  std::string body;
  std::string type = "application/json";
  std::filesystem::path file;  ///< Is sent in place of the body.
};

/// With the run folder's real path, and shortened, since it may quote a request of any size.
std::string for_client(const std::string& message);

/// `{"detail": text}`.
HttpResponse http_error(int status, const std::string& text);

/// To be called once, on the server's thread, at any time. The client may be gone by then.
using Respond = std::function<void(HttpResponse)>;

class HttpHandler {
 public:
  virtual ~HttpHandler() = default;

  /// Sees the headers before the body is read. An answer with any status but 200 ends the request.
  [[nodiscard]] virtual HttpResponse admit(const HttpRequest& request) const = 0;
  /// Does the work that grows with the body, on any thread. What it returns does the rest, on the server's.
  using Handling = std::function<void(const Respond&)>;
  [[nodiscard]] virtual Handling prepare(HttpRequest request, const std::string& body) = 0;
  /// Of a request that is refused for the size of its body.
  virtual void on_too_large(const HttpRequest& request) = 0;
  /// About once a second.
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

  /// These two are for any thread.
  void post(std::function<void()> job);
  void stop();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace troupe::tinker
