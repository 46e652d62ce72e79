#include "apps/tinker/api.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>
#include <spdlog/spdlog.h>

#include <ranges>
#include <utility>

#include "apps/tinker/admission.h"
#include "apps/tinker/json_forms.h"
#include "apps/tinker/protobuf.h"
#include "engines/chat/api_request.h"
#include "engines/support/random_id.h"
#include "pipelines/serve/server_run.h"

namespace troupe::tinker {
namespace {

constexpr double expiry_interval_seconds = 60;
/// A lane's capacity, in multiples of the largest request body.
constexpr std::int64_t bodies_in_a_lane = 16;

HttpResponse ok(const Json& json) {
  return {.body = to_text(json)};
}

HttpResponse future(const std::string& id) {
  return ok({{"request_id", id}});
}

std::int64_t lane_bytes(const ServeConfig& config) {
  return bodies_in_a_lane * (config.max_body_mb << 20);
}

HttpResponse encode(const Result* result, bool as_protobuf) {
  if (result == nullptr) return {.status = 408, .body = R"({"queue_state":"active"})"};
  if (const auto* const pass = std::get_if<PassResult>(result); pass != nullptr && as_protobuf) {
    return {.body = to_protobuf(*pass), .type = protobuf_type};
  }
  if (const auto* const sample = std::get_if<SampleResult>(result); sample != nullptr && as_protobuf) {
    return {.body = to_protobuf(*sample), .type = protobuf_type};
  }
  return {.body = to_json_text(*result)};
}

}  // namespace

Api::Api(ServerRun& run, RoleClient& roles, std::optional<std::string> key)
    : config_(run.plan().config.serve),
      key_(std::move(key)),
      bases_(run.bases()),
      base_(bases_.front()),
      saved_(run.saved()),
      futures_(std::max(config_.session_timeout_seconds, Futures::delivered_seconds), lane_bytes(config_) / 4),
      samplers_(roles, run),
      models_(roles, saved_, samplers_, run.observer(),
              {.limits = limits_of(base_.model),
               .critic_limits = limits_of(run.plan().critic.value_or(base_.model)),
               .most = config_.max_models,
               .last_step = run.last_step()}),
      catalogue_(saved_, models_, roles, base_.name, run.folder() / "downloads"),
      openai_(run, samplers_) {
  if (run.plan().critic) roles.place_critics_apart();
  roles.on_loss([this](const Problem& reason) {
    models_.lose_all(reason);
    samplers_.lose_weights(reason);
  });
  roles.on_wind_down([this](RoleClient::Job done) {
    models_.close({.by_user = false, .text = "the server was stopped"}, std::move(done));
  });
}

HttpResponse Api::admit(const HttpRequest& request) const {
  return admission_of(request, key_);
}

Api::Handling Api::prepare(HttpRequest request, const std::string& body) {
  if (is_openai_path(request.path)) return openai_.prepare(request, body);
  return [this, decoded = std::make_shared<Request>(std::move(request), body)](const Respond& respond) {
    handle(*decoded, respond);
  };
}

void Api::handle(Request& request, const Respond& respond) {
  std::optional<HttpResponse> response;
  try {
    response = route(request, respond);
  } catch (const NotFound& error) {
    response = http_error(404, error.what());
  } catch (const InputError& error) {
    response = http_error(422, error.what());
  } catch (const std::exception& error) {
    response = http_error(424, error.what());  // The SDK would retry a 5xx for ever.
  }
  if (!response) return;
  if (response->status >= 400 && response->status != 429 && response->status != 503) {
    spdlog::warn("refused {} {}: {}", request.method, request.path, response->body);
  }
  respond(std::move(*response));
}

std::optional<HttpResponse> Api::route(Request& request, const Respond& respond) {
  if (request.path.starts_with(downloads_path)) return catalogue_.download(request.path);
  if (request.path.starts_with(api_path) && request.path != api_path) {
    const std::string name = request.path.substr(api_path.size());
    std::vector<std::string> parts;
    for (const auto part : std::views::split(name, '/')) parts.emplace_back(part.begin(), part.end());
    if (catalogue_.handle(request, parts, respond)) return std::nullopt;
    const bool posts = request.method == "POST";
    if (posts && name == "retrieve_future") {
      retrieve(request, respond);
      return std::nullopt;
    }
    if (posts && parts.size() == 3 && parts[0] == "sessions" && parts[2] == "finish") {
      end_session(parts[1], "its client has closed the session");
      return HttpResponse{.status = 204};
    }
    if (auto response = posts ? post(name, request) : std::nullopt) return response;
    if (auto response = request.method == "GET" ? get(parts) : std::nullopt) return response;
  }
  throw NotFound(request.method + " " + request.path + " is not supported by this server");
}

std::optional<HttpResponse> Api::get(const std::vector<std::string>& parts) const {
  if (parts[0] == "healthz") return ready_ ? ok({{"status", "ok"}}) : http_error(503, "the workers are not ready");
  if (parts[0] == "get_server_capabilities") {
    Json models = Json::array();
    for (const BaseModel& base : bases_) {
      models.push_back({{"model_name", base.name},
                        {"max_context_length", limits_of(base.model).context},
                        {"trainable", &base == &base_},
                        {"sampleable", true}});
    }
    return ok({{"supported_models", models}});
  }
  if (parts[0] != "samplers" || parts.size() != 2) return std::nullopt;
  const Samplers::Source& source = samplers_.source_of(parts[1]);
  Json sampler{{"sampler_id", parts[1]}, {"base_model", source.base->name}};
  if (source.path) sampler["model_path"] = *source.path;
  return ok(sampler);
}

std::optional<HttpResponse> Api::post(const std::string& name, Request& request) {
  if (name == "forward" || name == "forward_backward") {
    PassRequest pass;
    try {
      pass = request.take_pass();
    } catch (const InputError&) {
      note_unread_pass(request.path);
      throw;
    }
    return operation(pass.model, pass.seq_id, request.receipt(),
                     [&](std::int64_t) { return std::move(pass.operation); });
  }
  const Field& body = request.json();
  if (name == "client/config") {
    // Parallel chunks that arrive before the first could fill the queue, and the SDK would then never send the first.
    return ok({{"parallel_fwdbwd_chunks", false},
               {"proto_write_fwdbwd", true},
               {"proto_compress_fwdbwd", false},
               {"fwd_via_fwdbwd", true},
               {"fwdbwd_max_chunk_bytes_count", std::min<std::int64_t>(5'000'000, config_.max_body_mb << 19)}});
  }
  if (name == "client/dynamic_config") return ok(Json::object());
  if (name == "telemetry") return ok({{"status", "accepted"}});
  if (name == "create_session") {
    body["project_id"].require_unused();
    const std::string session = random_id();
    sessions_[session].emplace();
    return ok({{"type", "create_session"}, {"session_id", session}});
  }
  if (name == "session_heartbeat") {
    known_session(body);
    return ok({{"type", "session_heartbeat"}});
  }
  if (name == "create_sampling_session") {
    const std::string id = fmt::format("{}:sample:{}", known_session(body), body["sampling_session_seq_id"].whole());
    open_sampler(id, body);
    return ok({{"type", "create_sampling_session"}, {"sampling_session_id", id}});
  }
  if (name == "asample") return sample(body, request.receipt(Lane::sampling));
  if (name == "create_model") return create_model(body, request.receipt(), /*from_checkpoint=*/false);
  if (name == "load_weights" && !body["model_id"]) {
    return create_model(body, request.receipt(), /*from_checkpoint=*/true);
  }
  if (name == "get_info") return model_info(body);
  if (name == "unload_model") return unload_model(body);
  return post_command(name, request);
}

std::optional<HttpResponse> Api::post_command(const std::string& name, const Request& request) {
  using Reader = ModelOperation (*)(const Field&, std::int64_t);
  static const std::map<std::string, Reader> readers{
      {"optim_step", [](const Field& in, std::int64_t) -> ModelOperation { return read_optimizer(in); }},
      {"load_weights",
       [](const Field& in, std::int64_t) -> ModelOperation {
         return LoadOperation{SavedPath::parse(in["path"].text()), in["optimizer"].flag(false)};
       }},
      {"save_weights",
       [](const Field& in, std::int64_t number) -> ModelOperation {
         return read_save(in, saved_kind::training, number);
       }},
      {"save_weights_external",
       [](const Field& in, std::int64_t number) -> ModelOperation {
         return read_save(in, saved_kind::external, number);
       }},
      {"save_weights_for_sampler", [](const Field& in, std::int64_t number) -> ModelOperation {
         if (!in["path"]) return read_sampler(in, number);
         in["kind"].require("snapshot");
         return read_save(in, saved_kind::sampler, number);
       }}};
  const auto reader = readers.find(name);
  if (reader == readers.end()) return std::nullopt;
  const Field& body = request.json();
  if (name == "optim_step") before_step(body["model_id"].text(), seq_id_of(body));
  return operation(body["model_id"].text(), seq_id_of(body), request.receipt(),
                   [&](std::int64_t number) { return reader->second(body, number); });
}

HttpResponse Api::on_too_large(const HttpRequest& request) {
  if (admit(request).status == 200) note_unread_pass(request.path);
  return refusal_of(request, 413, fmt::format("the body is above serve.max_body_mb ({})", config_.max_body_mb));
}

void Api::note_unread_pass(const std::string& path) {
  if (!path.ends_with("/forward_backward")) return;
  for (const auto& [info, last_operation_time] : models_.list()) may_lack_pass_.insert(info.id);
}

/// Marks the model's gradients as incomplete if an unreadable forward_backward may have been its own. Requests with a
/// seq_id need no such guess, because the gap shows whose pass was lost.
void Api::before_step(const std::string& model, std::int64_t seq_id) {
  if (may_lack_pass_.erase(model) == 0 || seq_id != 0) return;
  const RefusedOperation lost{
      .cause = "a forward_backward could not be read, and without a seq_id it may be this model's", .backward = true};
  models_.submit(model, models_.missing(model), lost, [](const Result&) {});
}

HttpResponse Api::operation(const std::string& model, std::int64_t seq_id, const Receipt& receipt,
                            const std::function<ModelOperation(std::int64_t)>& read) {
  if (seq_id < 0) throw InputError("seq_id must not be negative");
  const std::int64_t missing = models_.missing(touch(model));
  // Detect a retry without a seq_id: a client that missed the reply cannot have polled for that request's result.
  if (const auto earlier = seq_id == 0 ? futures_.unclaimed(model + ":", receipt) : std::nullopt) {
    throw InputError("this request has no seq_id and may be a retry of " + *earlier +
                     ", so it did not run; give a seq_id, or retrieve that result first");
  }
  const std::int64_t number = seq_id == 0 ? missing : seq_id;
  const std::string id = fmt::format("{}:{}", model, number);
  if (futures_.is_open(id, receipt)) return future(id);
  if (models_.has_seen(model, number)) {
    throw InputError(id + ": this seq_id was used or given up on, and no result is kept, so the request did not run");
  }
  // Always admit the request that queued ones are waiting for, since they cannot free any space until it arrives.
  const bool unblocks = number == missing && models_.is_stuck(model);
  if (const auto refusal = refusal_for_room(receipt); refusal && !unblocks) return *refusal;
  ModelOperation what;
  try {
    what = read(number);
  } catch (const InputError& error) {
    what = RefusedOperation{.cause = error.what()};
  }
  begin(id, receipt, [&](const OnResult& on_result) { models_.submit(model, number, std::move(what), on_result); });
  return future(id);
}

std::optional<HttpResponse> Api::refusal_for_room(const Receipt& receipt) const {
  const Backlog backlog = futures_.backlog(receipt.lane);
  const char* const kind = receipt.lane == Lane::sampling ? "sampling" : "training";
  if (backlog.requests >= config_.max_pending) {
    return http_error(429, fmt::format("serve.max_pending ({}) {} requests are waiting; try again shortly",
                                       config_.max_pending, kind));
  }
  const std::int64_t held = backlog.bytes + backlog.unclaimed_bytes;
  // One request may ask for more than a lane holds, and then runs alone.
  if (held + receipt.bytes <= lane_bytes(config_) || (backlog.requests == 0 && held <= lane_bytes(config_)))
    return std::nullopt;
  return http_error(429, fmt::format("the {} requests that are waiting, with their results, fill {} times "
                                     "serve.max_body_mb ({}); try again shortly",
                                     kind, bodies_in_a_lane, config_.max_body_mb));
}

void Api::begin(const std::string& id, const Receipt& receipt, const std::function<void(const OnResult&)>& start) {
  const OnResult on_result = [id, settle = futures_.open(id, receipt)](Result result) {
    if (auto* const problem = std::get_if<Problem>(&result)) {
      problem->text = for_client(problem->text);
      spdlog::warn("{} failed: {}", id, problem->text);
    }
    settle(std::move(result));
  };
  try {
    start(on_result);
  } catch (const InputError& error) {
    on_result(Problem{.text = error.what()});
  } catch (const std::exception& error) {
    on_result(Problem{.by_user = false, .text = error.what()});
  }
}

const BaseModel& Api::base_named(const Field& name) const {
  std::vector<std::string> names;
  for (const BaseModel& base : bases_) {
    if (base.aliases.contains(name.text())) return base;
    names.push_back(base.name);
  }
  name.refuse(
      fmt::format("is '{}', and this server has only '{}'; give that, or set serve.model_name or "
                  "serve.base_models",
                  name.text(), fmt::join(names, "' and '")));
}

HttpResponse Api::create_model(const Field& body, const Receipt& receipt, bool from_checkpoint) {
  ModelInfo info{.id = fmt::format("{}:train:{}", known_session(body), body["model_seq_id"].whole())};
  const std::string id = info.id + ":create";
  if (futures_.is_open(id, receipt) || models_.contains(info.id)) return future(id);
  begin(id, receipt, [&](const OnResult& on_result) {
    if (const Field name = body["base_model"]; (!from_checkpoint || name) && &base_named(name) != &base_) {
      name.refuse("is one of serve.base_models, which only sample; this server trains " + base_.name);
    }
    body["optimizer_config"]["type"].require("adamw");
    std::optional<LoadOperation> start;
    if (from_checkpoint) start = LoadOperation{SavedPath::parse(body["path"].text()), body["optimizer"].flag(false)};
    info.recipe = start ? saved_.find(start->path).model.recipe : read_recipe(body);
    info.metadata = body["user_metadata"].texts();
    models_.create(info, start, on_result);
  });
  return future(id);
}

HttpResponse Api::model_info(const Field& body) const {
  const ModelInfo& info = models_.info(body["model_id"].text());
  return ok({{"type", "get_info"},
             {"model_id", info.id},
             {"model_name", base_.name},
             {"model_data", {{"model_name", base_.name}, {"tokenizer_id", base_.tokenizer}}},
             {"is_lora", info.recipe.lora_rank > 0},
             {"lora_rank", info.recipe.lora_rank}});
}

HttpResponse Api::unload_model(const Field& body) {
  const std::string model = models_.info(body["model_id"].text()).id;
  const std::string id = model + ":unload";
  if (futures_.is_open(id, {})) return future(id);
  begin(id, {}, [&](const OnResult& on_result) {
    models_.unload(model, {.text = "the model was unloaded at a client's request"}, on_result);
  });
  return future(id);
}

void Api::open_sampler(const std::string& id, const Field& body) {
  const bool names_base = !body["model_path"] || body["base_model"];
  samplers_.open(
      id, {.base = names_base ? &base_named(body["base_model"]) : &base_, .path = body["model_path"].optional_text()});
}

HttpResponse Api::sample(const Field& body, Receipt receipt) {
  const std::optional<std::string> session = body["sampling_session_id"].optional_text();
  const std::string sampler = session ? touch(*session) : "direct";
  const bool numbered = session && body["seq_id"];
  const std::string id = sampler + ":" + (numbered ? std::to_string(body["seq_id"].bits()) : random_id());
  std::variant<RefusedOperation, SampleOperation> wanted;
  std::size_t samples = 0;  // Stays 0 for a bad request, which may not even say how many samples it wants.
  try {
    const SampleOperation& read = wanted.emplace<SampleOperation>(read_sample(body, std::hash<std::string>()(id)));
    samples = static_cast<std::size_t>(read.samples);
    if (!session) open_sampler(sampler, body);
    receipt.bytes += result_bytes(read, limits_of(samplers_.source_of(sampler).base->model));
  } catch (const InputError& error) {
    wanted = RefusedOperation{.cause = error.what()};
  }
  if (!futures_.is_open(id, receipt)) {
    if (const auto refusal = refusal_for_room(receipt)) return *refusal;
    begin(id, receipt, [&](const OnResult& on_result) {
      if (const auto* const refused = std::get_if<RefusedOperation>(&wanted)) throw InputError(refused->cause);
      samplers_.sample(sampler, id, std::get<SampleOperation>(std::move(wanted)), on_result);
    });
  }
  Json sequences = Json::array();
  while (sequences.size() < samples) sequences.push_back(sequence_id(id, sequences.size()));
  return ok({{"request_id", id}, {"sample_sequence_ids", sequences}});
}

void Api::retrieve(const Request& request, const Respond& respond) {
  const std::string id = touch(request.json()["request_id"].text());
  const bool as_protobuf = request.header("accept").find(protobuf_type) != std::string::npos;
  if (futures_.wait(id, [=](const Result* result) { respond(encode(result, as_protobuf)); })) return;
  respond(http_error(410, "the server has no result for " + id + "; it is too old, or from before a restart"));
}

std::string Api::touch(const std::string& id) {
  if (const auto found = sessions_.find(session_of(id)); found != sessions_.end()) found->second.emplace();
  return id;
}

std::string Api::known_session(const Field& body) {
  const std::string session = body["session_id"].text();
  if (!sessions_.contains(session)) throw NotFound("there is no session " + session + "; none outlives the server");
  return touch(session);
}

void Api::end_session(const std::string& session, const std::string& reason) {
  const auto found = sessions_.find(session);
  if (found == sessions_.end()) return;
  found->second.reset();
  const Problem problem{.text = "this session's models and samplers are gone, because " + reason};
  models_.end_session(session, problem);
  samplers_.end_session(session, problem);
}

void Api::tick() {
  futures_.advance_to(clock_.seconds());
  models_.abandon_gaps(config_.session_timeout_seconds);
  for (const auto& [session, silence] : sessions_) {
    if (!silence || silence->seconds() < config_.session_timeout_seconds) continue;
    end_session(session, fmt::format("its client was silent for serve.session_timeout_seconds ({} s)",
                                     config_.session_timeout_seconds));
  }
  if (since_expiry_.seconds() < expiry_interval_seconds) return;
  since_expiry_ = {};
  models_.retry_unloading();
  catalogue_.expire();
}

}  // namespace troupe::tinker
