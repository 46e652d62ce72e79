#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace troupe::testing {

/// Serves the model or dataset `acme/small` on loopback as the hub does: small files itself, and safetensors through a
/// redirect to storage on another port. Change `script` only between calls of the client.
class FakeHub {
 public:
  struct Script {
    std::string commit = std::string(40, 'a');
    std::map<std::string, std::string> files;
    /// Other commits' files, and the branches and tags that point to them.
    std::map<std::string, std::map<std::string, std::string>> history;
    std::map<std::string, std::string> refs;
    int status = 0;  ///< If set, the answer to everything, with `error_code`.
    std::string error_code;
    int busy_replies = 0;  ///< This many requests get `busy_status` first.
    int busy_status = 503;
    std::map<std::string, std::string> busy_headers;
    std::string etag;           ///< If set, announced for every file.
    std::size_t cut_after = 0;  ///< If set, storage hangs up after this many bytes of each reply.
    int downloads_left = -1;    ///< If not negative, storage answers 503 after this many replies.
    int stalls = 0;             ///< Storage sends no body for this many requests, until the client leaves.
    bool ignores_ranges = false;
    bool corrupts = false;
  };

  struct Request {
    bool to_storage;
    std::string method;
    std::string file;
    std::string authorization;
    std::string range;
  };

  FakeHub();
  ~FakeHub();

  [[nodiscard]] std::string endpoint() const;

  /// The requests since the last call.
  std::vector<Request> take_requests();

  void stop();

  Script script;

 private:
  struct Servers;
  std::unique_ptr<Servers> servers_;
};

}  // namespace troupe::testing
