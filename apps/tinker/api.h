#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "apps/tinker/catalogue.h"
#include "apps/tinker/futures.h"
#include "apps/tinker/openai_routes.h"
#include "apps/tinker/request.h"
#include "engines/http/http_server.h"
#include "engines/support/stopwatch.h"
#include "pipelines/config/config.h"
#include "pipelines/serve/models.h"
#include "pipelines/serve/samplers.h"

namespace troupe {
class ServerRun;
}

namespace troupe::tinker {

/// The Tinker API's routes, and the way to OpenAI's. Every method but `prepare`, `set_ready` and `tally` runs on the
/// HTTP server's thread.
class Api final : public HttpHandler {
 public:
  Api(ServerRun& run, RoleClient& roles, std::optional<std::string> key);

  [[nodiscard]] HttpResponse admit(const HttpRequest& request) const override;
  [[nodiscard]] Handling prepare(HttpRequest request, const std::string& body) override;
  HttpResponse on_too_large(const HttpRequest& request) override;
  [[nodiscard]] bool needs_users() const override { return !key_; }
  void tick() override;

  /// Returns the previous value.
  bool set_ready(bool ready) { return ready_.exchange(ready); }
  /// Valid once ServerRun::run has returned.
  [[nodiscard]] ClosingTally tally() const { return models_.tally(); }

 private:
  void handle(Request& request, const Respond& respond);
  /// Returns nullopt if `respond` will be called later.
  std::optional<HttpResponse> route(Request& request, const Respond& respond);
  std::optional<HttpResponse> get(const std::vector<std::string>& parts) const;
  std::optional<HttpResponse> post(const std::string& name, Request& request);
  std::optional<HttpResponse> post_command(const std::string& name, const Request& request);

  HttpResponse create_model(const Field& body, const Receipt& receipt, bool from_checkpoint);
  HttpResponse operation(const std::string& model, std::int64_t seq_id, const Receipt& receipt,
                         const std::function<ModelOperation(std::int64_t)>& read);
  HttpResponse unload_model(const Field& body);
  [[nodiscard]] HttpResponse model_info(const Field& body) const;
  void open_sampler(const std::string& id, const Field& body);
  HttpResponse sample(const Field& body, Receipt receipt);
  void retrieve(const Request& request, const Respond& respond);

  /// Records a forward_backward that could not be read, and so may belong to any model.
  void note_unread_pass(const std::string& path);
  void before_step(const std::string& model, std::int64_t seq_id);

  /// A 429, if the request's lane is full.
  [[nodiscard]] std::optional<HttpResponse> refusal_for_room(const Receipt& receipt) const;
  /// Opens a future, and fails it with any InputError from `start`.
  void begin(const std::string& id, const Receipt& receipt, const std::function<void(const OnResult&)>& start);
  [[nodiscard]] const BaseModel& base_named(const Field& name) const;
  /// Notes that the session of `id` is alive, and returns `id`.
  std::string touch(const std::string& id);
  std::string known_session(const Field& body);
  void end_session(const std::string& session, const std::string& reason);

  ServeConfig config_;
  std::optional<std::string> key_;
  const std::vector<BaseModel>& bases_;
  const BaseModel& base_;  ///< The one that clients train.
  const SavedModels& saved_;
  Futures futures_;
  Samplers samplers_;
  Models models_;
  Catalogue catalogue_;
  OpenAiRoutes openai_;
  std::set<std::string> may_lack_pass_;  ///< The models whose next step may lack a pass that could not be read.
  std::map<std::string, std::optional<Stopwatch>> sessions_;  ///< How long each has been silent, unless it has ended.
  Stopwatch clock_;
  Stopwatch since_expiry_;
  std::atomic<bool> ready_ = false;
};

}  // namespace troupe::tinker
