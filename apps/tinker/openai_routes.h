#pragma once

#include <nlohmann/json.hpp>

#include <cstdint>
#include <set>
#include <string>

#include "engines/chat/chat_model.h"
#include "engines/http/http_server.h"
#include "pipelines/serve/samplers.h"

namespace troupe::tinker {

/// OpenAI's routes, for a server's base and its checkpoints. Every method but `prepare` runs on the HTTP server's
/// thread.
class OpenAiRoutes {
 public:
  OpenAiRoutes(const ServerRun& run, Samplers& samplers);

  /// As HttpHandler's. It renders and encodes the prompt.
  [[nodiscard]] HttpHandler::Handling prepare(const HttpRequest& head, const std::string& body);

 private:
  [[nodiscard]] HttpResponse list(const ApiRequest& request) const;
  void complete(ApiRequest request, EncodedText prompt, const Respond& respond);
  /// Empty for the base. Throws ApiError if there is no such model.
  [[nodiscard]] std::optional<std::string> path_of(const std::string& model) const;

  ChatModel model_;
  const BaseModel& base_;
  std::int64_t max_pending_;
  const SavedModels& saved_;
  Samplers& samplers_;
  std::set<std::uint64_t> places_;  ///< Of the calls under way.
};

}  // namespace troupe::tinker
