#include "apps/tinker/openai_routes.h"

#include <fmt/format.h>

#include "apps/tinker/fields.h"
#include "engines/chat/chat_call.h"
#include "engines/support/random.h"
#include "engines/support/random_id.h"
#include "pipelines/serve/server_run.h"

namespace troupe::tinker {
namespace {

/// Each slice of a stream is a request to the generator, and misses a decode step.
constexpr std::int32_t stream_slice_tokens = 8;

/// As an episode, a draw leaves its prompt in the prefix cache, and a stream its response for the next slice. Episodes
/// are named by the `place` of the call among those under way, so that what the generator keeps follows the load.
std::vector<Draw> draws_for(const ApiRequest& request, std::int64_t max_tokens, std::uint64_t place) {
  const std::uint64_t call = std::hash<std::string>()(random_id());
  std::vector<Draw> draws;
  for (std::uint64_t index = 0; std::cmp_less(index, request.choices); ++index) {
    draws.push_back({.seed = random_bits({request.seed.value_or(call), index}),
                     .max_new_tokens = static_cast<std::int32_t>(max_tokens),
                     .episode = random_bits({place, index}) | 1U});
  }
  return draws;
}

void generate_with(Samplers& samplers, const std::string& sampler, SampleRequest request,
                   const ChatCall::OnSampled& then, const ChatCall::OnRefused& otherwise) try {
  samplers.generate(sampler, std::move(request), then, [otherwise](const Problem& problem) {
    otherwise(ApiError(problem.by_user ? 400 : 503, for_client(problem.text)));
  });
} catch (const std::exception&) {
  otherwise(ApiError::current());
}

}  // namespace

OpenAiRoutes::OpenAiRoutes(const ServerRun& run, Samplers& samplers)
    : model_(run.plan().policy.text, run.plan().policy.summary.context_length),
      base_(run.bases().front()),
      max_pending_(run.plan().config.serve.max_pending),
      saved_(run.saved()),
      samplers_(samplers) {}

HttpHandler::Handling OpenAiRoutes::prepare(const HttpRequest& head, const std::string& body) try {
  const auto request = std::make_shared<ApiRequest>(ApiRequest::read(head, body));
  const auto prompt = std::make_shared<EncodedText>();
  if (request->samples()) {
    model_.prepare(*request, nlohmann::ordered_json::object());
    *prompt = model_.encode(*request);
    model_.check_room(*request, prompt->tokens.size());
    request->messages = {};
  }
  return [this, request, prompt](const Respond& respond) {
    try {
      request->samples() ? complete(std::move(*request), std::move(*prompt), respond) : respond(list(*request));
    } catch (const std::exception&) {
      respond(ApiError::current().response());
    }
  };
} catch (const std::exception&) {
  return [refusal = ApiError::current().response()](const Respond& respond) { respond(refusal); };
}

std::optional<std::string> OpenAiRoutes::path_of(const std::string& model) const {
  if (base_.aliases.contains(model)) return std::nullopt;
  std::string why = fmt::format("give '{}', or the tinker:// path of a checkpoint", base_.name);
  try {
    if (model.starts_with("tinker://")) return saved_.find(SavedPath::parse(model)).path.uri();
  } catch (const InputError& error) {
    why = for_client(error.what());
  }
  throw ApiError(404, fmt::format("the model '{}' does not exist: {}", model, why), "model_not_found", "model");
}

HttpResponse OpenAiRoutes::list(const ApiRequest& request) const {
  if (request.route == ApiRoute::model)
    return models_response(request.route, {path_of(request.model).value_or(base_.name)});
  std::vector<std::string> names{base_.name};
  for (const SavedEntry& entry : saved_.list()) {
    if (!entry.model.recipe.critic && !entry.encrypted) names.push_back(entry.path.uri());
  }
  return models_response(request.route, names);
}

void OpenAiRoutes::complete(ApiRequest request, EncodedText prompt, const Respond& respond) {
  if (std::ssize(places_) >= max_pending_) {
    throw ApiError(429,
                   fmt::format("serve.max_pending ({}) completions are under way; try again shortly", max_pending_),
                   "rate_limit_exceeded");
  }
  const std::string sampler = "openai:" + random_id();
  samplers_.open(sampler, {.base = &base_, .path = path_of(request.model)});
  const std::int64_t room = model_.room(request, prompt.tokens.size());
  std::uint64_t place = 0;
  while (!places_.insert(place).second) ++place;
  SampleRequest sample{
      .prompt = std::move(prompt.tokens), .draws = draws_for(request, room, place), .sampling = request.sampling};
  ChatCall::start(model_, {.request = std::move(request),
                           .sample = std::move(sample),
                           .in_thought = model_.format().opens_thought(prompt.text),
                           .slice_tokens = stream_slice_tokens,
                           .generate = std::bind_front(generate_with, std::ref(samplers_), sampler),
                           .on_end =
                               [this, sampler, place](std::span<const Choice> /*choices*/) {
                                 places_.erase(place);
                                 samplers_.close(sampler);
                               },
                           .respond = respond});
}

}  // namespace troupe::tinker
