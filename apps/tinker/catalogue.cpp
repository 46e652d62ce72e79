#include "apps/tinker/catalogue.h"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "apps/tinker/json_forms.h"
#include "apps/tinker/tar.h"
#include "engines/support/random_id.h"

namespace troupe::tinker {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t second = 1'000'000;
constexpr std::int64_t link_lifetime = second * 15 * 60;

std::string iso_time(std::int64_t microseconds) {
  return fmt::format("{:%Y-%m-%dT%H:%M:%S}.{:06}Z", fmt::gmtime(microseconds / second), microseconds % second);
}

std::string link_expiry() {
  return iso_time(microseconds_now() + link_lifetime);
}

std::size_t query_count(const HttpRequest& request, const std::string& name, std::size_t otherwise) {
  const auto found = request.query.find(name);
  if (found == request.query.end()) return otherwise;
  const char* const end = found->second.data() + found->second.size();
  const auto [stop, error] = std::from_chars(found->second.data(), end, otherwise);
  if (stop != end || error != std::errc()) throw InputError(name + " must be a whole number from 0");
  return otherwise;
}

Json page(const HttpRequest& request, const char* name, const Json& all) {
  if (request.query.contains("project_id")) throw InputError("this server has no projects");
  const std::size_t offset = query_count(request, "offset", 0);
  const std::size_t limit = query_count(request, "limit", all.size());
  Json items = Json::array();
  for (std::size_t at = offset; at < all.size() && items.size() < limit; ++at) items.push_back(all[at]);
  return {{name, items}, {"cursor", {{"offset", offset}, {"limit", limit}, {"total_count", all.size()}}}};
}

/// Removes only the server's own archives, and leaves any other file that a user has put in the folder.
void remove_archives(const fs::path& folder) {
  std::error_code ignored;
  for (const fs::path& file : std::vector<fs::path>(fs::directory_iterator(folder, ignored), {})) {
    const std::string name = file.filename();
    const std::size_t digits = name.find_first_not_of("0123456789abcdef");
    if (digits == random_id().size() && name.substr(digits).starts_with(".tar")) fs::remove(file, ignored);
  }
  ::rmdir(folder.c_str());
}

}  // namespace

Catalogue::Catalogue(const SavedModels& saved, const Models& models, RoleClient& roles, std::string base_model,
                     fs::path scratch)
    : saved_(saved), models_(models), roles_(roles), base_model_(std::move(base_model)), scratch_(std::move(scratch)) {
  remove_archives(scratch_);
}

Catalogue::~Catalogue() {
  remove_archives(scratch_);
}

Json Catalogue::describe(const SavedEntry& entry) const {
  const SavedPath& path = entry.path;
  Json json{
      {"checkpoint_id", path.kind + "/" + path.name},
      {"checkpoint_type", path.kind == saved_kind::training ? "training" : path.kind.substr(0, path.kind.find('_'))},
      {"time", iso_time(entry.time)},
      {"tinker_path", path.uri()},
      {"size_bytes", saved_.bytes(path)},
      {"user_metadata", entry.metadata},
      {"base_model", base_model_}};
  if (entry.expires) json["expires_at"] = iso_time(*entry.expires);
  return json;
}

/// Lists the checkpoints of every model if `model` is empty.
Json Catalogue::checkpoints(const std::string& model) const {
  Json all = Json::array();
  for (const SavedEntry& entry : saved_.list()) {
    if (model.empty() || entry.path.model == model) all.push_back(describe(entry));
  }
  if (all.empty() && !model.empty() && !models_.contains(model)) throw NotFound("there is no training run " + model);
  return all;
}

Json Catalogue::runs() const {
  std::map<std::string, Json> by_id;
  const auto add = [&](const ModelInfo& model, std::int64_t time) -> Json& {
    const Json json{{"training_run_id", model.id},
                    {"base_model", base_model_},
                    {"model_owner", "troupe"},
                    {"is_lora", model.recipe.lora_rank > 0},
                    {"lora_rank", model.recipe.lora_rank},
                    {"last_request_time", iso_time(time)},
                    {"user_metadata", model.metadata}};
    return by_id.try_emplace(model.id, json).first->second;
  };
  for (const auto& [model, time] : models_.list()) add(model, time);
  for (const SavedEntry& entry : saved_.list()) {
    Json& json = add(entry.model, entry.time);
    const char* const last = entry.path.kind == saved_kind::training ? "last_checkpoint" : "last_sampler_checkpoint";
    if (entry.path.kind != saved_kind::external && !json.contains(last)) json[last] = describe(entry);
  }
  Json all = Json::array();
  for (auto& [id, json] : by_id) all.push_back(std::move(json));
  std::ranges::sort(all.get_ref<Json::array_t&>(), std::greater(),
                    [](const Json& json) { return json.at("last_request_time").get<std::string>(); });
  return all;
}

Json Catalogue::run(const std::string& model) const {
  for (const Json& json : runs()) {
    if (json.at("training_run_id").get<std::string>() == model) return json;
  }
  throw NotFound("there is no training run " + model);
}

Json Catalogue::weights_info(const std::string& uri) const {
  const ModelRecipe recipe = saved_.find(SavedPath::parse(uri)).model.recipe;
  const auto trains = [&](const std::string& target) {
    return recipe.lora_rank == 0 || std::ranges::count(recipe.lora_targets, target) > 0;
  };
  return {{"base_model", base_model_},     {"is_lora", recipe.lora_rank > 0},
          {"lora_rank", recipe.lora_rank}, {"train_attn", trains("attention")},
          {"train_mlp", trains("mlp")},    {"train_unembed", trains("unembedding")}};
}

std::string Catalogue::link_to(const fs::path& file, const std::string& host) {
  const std::string path = std::string(downloads_path) + random_id();
  links_[path] = {.file = file, .expires = microseconds_now() + link_lifetime};
  return "http://" + host + path;
}

void Catalogue::link_to_archive(const SavedPath& path, const std::string& host, const Respond& respond) {
  const std::string version = fmt::format("{} {}", path.uri(), saved_.find(path).time);
  auto known = archives_.find(version);
  if (known != archives_.end() && known->second.waiting.empty() && !fs::exists(known->second.file)) {
    archives_.erase(std::exchange(known, archives_.end()));
  }
  const fs::path file = known == archives_.end() ? scratch_ / (random_id() + ".tar") : known->second.file;
  const auto answer = [=, this](const Problem* problem) {
    if (problem != nullptr) {
      respond(http_error(424, problem->text));
    } else {
      respond({.body = to_text({{"expires", link_expiry()}, {"url", link_to(file, host)}})});
    }
  };
  if (known != archives_.end()) {
    if (known->second.waiting.empty()) {
      answer(nullptr);
    } else {
      known->second.waiting.emplace_back(answer);
    }
    return;
  }
  const auto finish = [this, version](const Problem* problem) {
    const auto waiting = std::exchange(archives_.at(version).waiting, {});
    if (problem != nullptr) archives_.erase(version);
    for (const auto& tell : waiting) tell(problem);
  };
  fs::create_directories(scratch_);
  roles_.in_background([file, files = saved_.files(path)] { write_tar(file, files); },
                       [finish](Done) { finish(nullptr); }, [finish](const Problem& problem) { finish(&problem); });
  archives_[version] = {.file = file, .waiting = {answer}};
}

bool Catalogue::handle(const Request& request, const std::vector<std::string>& route, const Respond& respond) {
  const bool gets = request.method == "GET";
  const bool of_runs = route[0] == "training_runs";
  const bool of_checkpoints = of_runs && route.size() > 2 && route[2] == "checkpoints";
  if (of_checkpoints && route.size() > 4) return handle_checkpoint(request, route, respond);
  Json answer;
  if (request.method == "POST" && route.size() == 1 && route[0] == "weights_info") {
    answer = weights_info(request.json()["tinker_path"].text());
  } else if (gets && route.size() == 1 && route[0] == "checkpoints") {
    answer = page(request, "checkpoints", checkpoints(""));
  } else if (gets && of_runs && route.size() <= 2) {
    answer = route.size() == 1 ? page(request, "training_runs", runs()) : run(route[1]);
  } else if (gets && of_checkpoints && route.size() == 3) {
    answer = page(request, "checkpoints", checkpoints(route[1]));
  } else {
    return false;
  }
  respond({.body = to_text(answer)});
  return true;
}

/// Handles training_runs/MODEL/checkpoints/KIND/NAME and the routes under it.
bool Catalogue::handle_checkpoint(const Request& request, const std::vector<std::string>& route,
                                  const Respond& respond) {
  const SavedPath path = SavedPath::parse(SavedPath{route[1], route[3], route[4]}.uri());
  const std::string action = request.method + (route.size() > 5 ? " " + route[5] : "");
  const std::string host = request.header("host");
  if (action == "DELETE") {
    saved_.remove(path);
    respond({.status = 204});
  } else if (action == "PUT ttl") {
    const std::optional<std::int64_t> ttl = read_ttl(request.json());
    saved_.set_expiry(path, ttl ? std::optional(microseconds_now() + (*ttl * second)) : std::nullopt);
    respond({.status = 204});
  } else if (action == "GET external_weights_urls") {
    Json answer{{"expires", link_expiry()}};
    for (const auto& [name, file] : saved_.files(path)) answer["urls"][name] = link_to(file, host);
    respond({.body = to_text(answer)});
  } else if (action == "GET archive") {
    link_to_archive(path, host, respond);
  } else {
    return false;
  }
  return true;
}

HttpResponse Catalogue::download(const std::string& path) const {
  const auto found = links_.find(path);
  if (found == links_.end() || found->second.expires <= microseconds_now()) {
    throw NotFound("this link has expired; ask for a new one");
  }
  return {.type = "application/octet-stream", .file = found->second.file};
}

void Catalogue::expire() {
  std::erase_if(links_, [now = microseconds_now()](const auto& entry) { return entry.second.expires <= now; });
  std::erase_if(archives_, [this](const auto& entry) {
    const Archive& archive = entry.second;
    const auto leads_there = [&](const auto& link) { return link.second.file == archive.file; };
    if (!archive.waiting.empty() || std::ranges::any_of(links_, leads_there)) return false;
    fs::remove(archive.file);
    return true;
  });
  saved_.remove_expired();
}

}  // namespace troupe::tinker
