#include "tests/engines/hub/fake_hub.h"

#include <httplib.h>

#include <cstdlib>
#include <fstream>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

#include "engines/hub/sha256.h"
#include "tests/helpers/temp_folder.h"

namespace troupe::testing {
namespace {

class LoopbackServer {
 public:
  LoopbackServer(const std::string& route, const httplib::Server::Handler& handler,
                 const httplib::Server::Handler& list = {}) {
    ::setenv("no_proxy", "127.0.0.1", 1);
    server_.Get(route, handler);
    if (list) server_.Get("/api/(?:datasets|models)/acme/small/revision/(.+)", list);
    server_.set_keep_alive_max_count(1);
    address_ = "http://127.0.0.1:" + std::to_string(server_.bind_to_any_port("127.0.0.1"));
    thread_ = std::jthread([this] { server_.listen_after_bind(); });
    server_.wait_until_ready();
  }
  ~LoopbackServer() { stop(); }

  [[nodiscard]] const std::string& address() const { return address_; }

  void stop() {
    server_.stop();
    if (thread_.joinable()) thread_.join();
  }

 private:
  httplib::Server server_;
  std::string address_;
  std::jthread thread_;
};

std::string sha256(const std::string& content) {
  const TempFolder folder;
  std::ofstream(folder / "file") << content;
  return sha256_of_file(folder / "file");
}

bool stall(std::size_t /*offset*/, std::size_t /*length*/, httplib::DataSink& /*sink*/) {
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  return true;
}

}  // namespace

struct FakeHub::Servers {
  explicit Servers(Script& shared) : script(shared) {}

  void record(bool to_storage, const httplib::Request& request, const std::string& file) {
    requests.push_back({.to_storage = to_storage,
                        .method = request.method,
                        .file = file,
                        .authorization = request.get_header_value("Authorization"),
                        .range = request.get_header_value("Range")});
  }

  /// The commit of the revision that `path` starts with, which is taken off it. Empty if there is none.
  std::string take_revision(std::string& path) const {
    std::map<std::string, std::string> known = script.refs;
    known["main"] = known[script.commit] = script.commit;
    for (const auto& [commit, files] : script.history) known[commit] = commit;
    for (const auto& [revision, commit] : known) {
      if (!(path + "/").starts_with(revision + "/")) continue;
      path.erase(0, revision.size() + 1);
      return commit;
    }
    return {};
  }

  [[nodiscard]] const std::map<std::string, std::string>& files_at(const std::string& commit) const {
    return script.history.contains(commit) ? script.history.at(commit) : script.files;
  }

  void resolve(const httplib::Request& request, httplib::Response& response) {
    const std::scoped_lock lock(mutex);
    std::string file = request.matches[1];
    const std::string commit = take_revision(file);
    record(false, request, file);
    if (script.status != 0 || script.busy_replies-- > 0) {
      response.status = script.status != 0 ? script.status : script.busy_status;
      for (const auto& [name, value] : script.busy_headers) response.set_header(name, value);
      response.set_header("X-Error-Code", script.error_code);
      return;
    }
    commit.empty() ? response.set_header("X-Error-Code", "RevisionNotFound")
                   : response.set_header("X-Repo-Commit", commit);
    if (commit.empty() || !files_at(commit).contains(file)) {
      response.status = 404;
      return;
    }
    const std::string& content = files_at(commit).at(file);
    const std::string etag = script.etag.empty() ? sha256(content) : script.etag;
    if (file.ends_with(".safetensors")) {
      response.set_header("X-Linked-Etag", '"' + etag + '"');
      response.set_header("X-Linked-Size", std::to_string(content.size()));
      response.set_redirect(storage.address() + "/" + file + "?commit=" + commit);
    } else {
      response.set_header("ETag", "W/\"" + etag.substr(0, 40) + '"');
      response.set_content(content, "text/plain");
    }
  }

  void list(const httplib::Request& request, httplib::Response& response) {
    const std::scoped_lock lock(mutex);
    std::string revision = request.matches[1];
    const std::string commit = take_revision(revision);
    std::string files;
    for (const auto& [name, content] : files_at(commit))
      files += (files.empty() ? R"({"rfilename": ")" : R"(, {"rfilename": ")") + name + "\"}";
    response.status = script.status != 0 ? script.status : 200;
    if (commit.empty()) {
      response.status = 404;
      response.set_header("X-Error-Code", "RevisionNotFound");
    }
    response.set_content(R"({"sha": ")" + commit + R"(", "siblings": [)" + files + "]}", "application/json");
  }

  void send(const httplib::Request& request, httplib::Response& response) {
    const std::scoped_lock lock(mutex);
    record(true, request, request.matches[1]);
    std::string content = files_at(request.get_param_value("commit")).at(request.matches[1]);
    if (script.downloads_left == 0) {
      response.status = 503;
      return;
    }
    --script.downloads_left;
    if (script.corrupts) content.back() ^= 1;
    // httplib has no other way to leave a range unanswered.
    if (script.ignores_ranges) const_cast<httplib::Request&>(request).ranges.clear();
    const auto provide = [content, cut = script.cut_after](std::size_t at, std::size_t size, httplib::DataSink& sink) {
      const std::size_t sent = cut == 0 ? size : std::min(cut, size);
      return sink.write(content.data() + at, sent) && sent == size;
    };
    response.set_content_provider(content.size(), "application/octet-stream",
                                  script.stalls-- > 0 ? httplib::ContentProvider(stall) : provide);
  }

  Script& script;
  std::mutex mutex;
  std::vector<Request> requests;
  LoopbackServer storage{"/(.+)", std::bind_front(&Servers::send, this)};
  LoopbackServer hub{"(?:/datasets)?/acme/small/resolve/(.+)", std::bind_front(&Servers::resolve, this),
                     std::bind_front(&Servers::list, this)};
};

FakeHub::FakeHub() : servers_(std::make_unique<Servers>(script)) {}

FakeHub::~FakeHub() = default;

std::string FakeHub::endpoint() const {
  return servers_->hub.address();
}

std::vector<FakeHub::Request> FakeHub::take_requests() {
  const std::scoped_lock lock(servers_->mutex);
  return std::exchange(servers_->requests, {});
}

void FakeHub::stop() {
  servers_->hub.stop();
}

}  // namespace troupe::testing
