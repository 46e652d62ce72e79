#include "pipelines/serve/saved_models.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <chrono>
#include <iterator>
#include <sstream>
#include <utility>

#include "engines/support/durable.h"
#include "engines/support/files.h"
#include "engines/weights/adapter_config.h"
#include "pipelines/checkpoints/weights_checksum.h"
#include "pipelines/driver/saving.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

/// Where a checkpoint keeps its driver's state.
constexpr const char* entry_file = "loop.json";
/// A TTL that was changed. It is outside the manifest, so that one rename changes it.
constexpr const char* expiry_file = "expiry.json";
constexpr std::string_view draft_prefix = ".draft-";

fs::path draft_of(const fs::path& folder) {
  return folder.parent_path() / (std::string(draft_prefix) + folder.filename().string());
}

std::vector<fs::path> inside(const fs::path& folder) {
  std::error_code ignored;
  return {fs::directory_iterator(folder, ignored), fs::directory_iterator()};
}

std::string render_entry(const SavedEntry& entry) {
  const ModelRecipe& recipe = entry.model.recipe;
  Json json{{"path", entry.path.uri()},
            {"base_model", entry.base},
            {"base_checksum", entry.base_checksum},
            {"critic", recipe.critic},
            {"lora_rank", recipe.lora_rank},
            {"lora_alpha", entry.alpha},
            {"lora_targets", recipe.lora_targets},
            {"user_metadata", entry.metadata},
            {"model_metadata", entry.model.metadata},
            {"time_us", entry.time}};
  if (entry.expires) json["expires_us"] = *entry.expires;
  if (entry.encrypted) json["encrypted"] = true;
  return json.dump(2) + "\n";
}

SavedEntry read_entry(const fs::path& folder) try {
  refuse_newer_checkpoint(folder);
  const Json json = Json::parse(read_file(folder / entry_file));
  SavedEntry entry{.path = SavedPath::parse(json.at("path").get<std::string>())};
  entry.path.name = folder.filename();  // Its owner may have renamed it.
  entry.model.id = entry.path.model;
  json.at("critic").get_to(entry.model.recipe.critic);
  json.at("lora_rank").get_to(entry.model.recipe.lora_rank);
  json.at("lora_targets").get_to(entry.model.recipe.lora_targets);
  json.at("model_metadata").get_to(entry.model.metadata);
  json.at("user_metadata").get_to(entry.metadata);
  json.at("time_us").get_to(entry.time);
  json.at("base_model").get_to(entry.base);
  entry.base_checksum = json.value("base_checksum", "");
  json.at("lora_alpha").get_to(entry.alpha);
  entry.encrypted = json.value("encrypted", false);
  const Json expiry = fs::exists(folder / expiry_file) ? Json::parse(read_file(folder / expiry_file)) : json;
  if (expiry.contains("expires_us")) entry.expires = expiry.at("expires_us").get<std::int64_t>();
  return entry;
} catch (const Json::exception& error) {
  throw InputError((folder / entry_file).string() + " is damaged: " + error.what());
}

std::vector<fs::path> files_under(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code ignored;
  for (const fs::directory_entry& file : fs::recursive_directory_iterator(folder, ignored)) {
    if (file.is_regular_file()) files.push_back(file.path());
  }
  return files;
}

/// Leaves readable only the entry, from which the server lists the checkpoint.
void encrypt_files(const fs::path& folder, const Encrypt& encrypt) {
  for (const fs::path& file : files_under(folder)) {
    encrypt(file, fs::path(file).concat(encrypted_suffix));
    if (file != folder / entry_file) fs::remove(file);
    sync_to_disk(file.parent_path());
  }
}

bool has_expired(const SavedEntry& entry) {
  return entry.expires && *entry.expires <= microseconds_now();
}

std::vector<SavedEntry> read_entries(const std::vector<fs::path>& folders) {
  std::vector<SavedEntry> entries;
  for (const fs::path& folder : folders) {
    if (folder.filename().string().starts_with('.')) continue;
    try {
      entries.push_back(read_entry(folder));
    } catch (const InputError&) {
      continue;  // Whoever asks for it by name is told what is wrong.
    }
  }
  return entries;
}

}  // namespace

std::int64_t microseconds_now() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::microseconds>(now).count();
}

SavedPath SavedPath::parse(const std::string& uri) {
  constexpr std::string_view scheme = "tinker://";
  constexpr std::size_t longest_id = 100;
  const auto is_id = [](const std::string& id) {
    return !id.empty() && id.size() <= longest_id &&
           id.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789:") == std::string::npos;
  };
  SavedPath path;
  if (uri.starts_with(scheme)) {
    std::istringstream parts(uri.substr(scheme.size()));
    std::getline(std::getline(parts, path.model, '/'), path.kind, '/');
    path.name.assign(std::istreambuf_iterator<char>(parts), {});
  }
  const bool is_kind =
      path.kind == saved_kind::training || path.kind == saved_kind::sampler || path.kind == saved_kind::external;
  if (!is_id(path.model) || !is_kind || path.name.empty()) {
    throw InputError("'" + uri + "' is not a checkpoint's path, as in tinker://MODEL/weights/NAME");
  }
  if (const auto problem = checkpoint_name_problem(path.name)) throw InputError(*problem + "; got " + path.name);
  return path;
}

SavedModels::Base::Base(const ModelSource& model, const std::string& called, const CheckpointModels& models)
    : source(model.name),
      name(model.random_weights ? fmt::format("{} with run.seed {}", called, models.seed) : called),
      checksum(weights_checksum(model)),
      alpha(lora_alpha(model, models.lora)) {}

SavedModels::SavedModels(fs::path root, CheckpointModels models, const std::string& base_name)
    : root_(std::move(root)),
      models_(std::move(models)),
      base_(models_.policy, base_name, models_),
      critic_base_(models_.critic ? Base(*models_.critic, models_.critic->name, models_) : base_) {
  for (const fs::path& entry : all_folders()) {
    const std::string name = entry.filename();
    if (name.starts_with(draft_prefix)) fs::remove_all(entry);
    if (name.starts_with(parked_prefix)) {
      recover_parked(entry.parent_path() / name.substr(std::string_view(parked_prefix).size()));
    }
  }
}

SavedModels SavedModels::in_folder(fs::path root) const {
  SavedModels other = *this;
  other.root_ = std::move(root);
  return other;
}

fs::path SavedModels::folder(const SavedPath& path) const {
  std::string model = path.model;
  std::ranges::replace(model, ':', '-');  // Many tools cut a path at a colon.
  return root_ / model / path.kind / path.name;
}

std::vector<fs::path> SavedModels::all_folders() const {
  std::vector<fs::path> folders;
  for (const fs::path& model : inside(root_)) {
    for (const fs::path& kind : inside(model)) std::ranges::move(inside(kind), std::back_inserter(folders));
  }
  return folders;
}

CheckpointModels SavedModels::models_for(const ModelRecipe& recipe) const {
  CheckpointModels models = models_;
  models.lora.rank = recipe.lora_rank;
  if (!models.critic) models.critic = models.policy;
  models.head = recipe.critic ? Head::value : Head::policy;
  return models;
}

void SavedModels::save(SavedEntry entry, const TrainerState& state, const Encrypt& encrypt) const {
  const Base& base = base_of(entry.model.recipe);
  entry.base = base.name;
  entry.base_checksum = base.checksum;
  entry.alpha = base.alpha;
  entry.encrypted = encrypt != nullptr;
  const fs::path place = folder(entry.path);
  const fs::path draft = draft_of(place);
  try {
    fs::create_directories(draft);
    const Checkpoint checkpoint{
        .step = state.updates, .name = entry.path.name, .policy = state, .loop = render_entry(entry)};
    write_checkpoint(draft, checkpoint, models_for(entry.model.recipe), {});
    if (encrypt) encrypt_files(draft, encrypt);
    replace_folder(draft, place);
    for (const fs::path& above : {place.parent_path().parent_path(), root_, root_.parent_path()}) sync_to_disk(above);
  } catch (...) {
    std::error_code ignored;
    fs::remove_all(draft, ignored);
    throw;
  }
}

void SavedModels::set_expiry(const SavedPath& path, std::optional<std::int64_t> expires) const {
  const Json expiry = expires ? Json{{"expires_us", *expires}} : Json::object();
  write_file(folder(find(path).path) / expiry_file, expiry.dump() + "\n");
}

bool SavedModels::lasts(const SavedPath& path) const {
  const std::vector<SavedEntry> entries = read_entries({folder(path)});
  return !entries.empty() && !entries.front().expires;
}

bool SavedModels::contains(const SavedPath& path) const {
  return fs::exists(folder(path));
}

SavedEntry SavedModels::find(const SavedPath& path) const {
  if (!contains(path)) throw NotFound("there is no checkpoint " + path.uri() + " in this server's run.dir");
  SavedEntry entry = read_entry(folder(path));
  if (has_expired(entry)) throw NotFound("the checkpoint " + path.uri() + " has outlived its ttl_seconds");
  entry.path = path;
  return entry;
}

std::vector<SavedEntry> SavedModels::list() const {
  std::vector<SavedEntry> entries = read_entries(all_folders());
  std::erase_if(entries, has_expired);
  std::ranges::sort(entries, std::greater(), &SavedEntry::time);
  return entries;
}

TrainerState SavedModels::load(const SavedEntry& entry) const {
  const std::string uri = entry.path.uri();
  const Base& base = base_of(entry.model.recipe);
  if (entry.encrypted) throw InputError(uri + " is encrypted, so it can only be downloaded");
  // No key can give a critic's own base its old name, so there the checksum alone decides.
  const bool may_have_moved = entry.model.recipe.critic && models_.critic && entry.base_checksum == base.checksum;
  if (entry.base != base.name && !may_have_moved) {
    throw InputError(fmt::format("{} was trained from {}, and this server has {}", uri, entry.base, base.name));
  }
  if (!entry.base_checksum.empty() && entry.base_checksum != base.checksum) {
    throw InputError(
        fmt::format("{} was trained from other base weights than those that {} holds now; start a server on the model "
                    "that it was trained from",
                    uri, base.source));
  }
  if (entry.base_checksum.empty() && entry.model.recipe.lora_rank > 0) {
    spdlog::warn("{} is from a release that recorded only its base's name, so the base's weights are not checked", uri);
  }
  if (entry.model.recipe.lora_rank > 0 && entry.alpha != base.alpha) {
    throw InputError(fmt::format("{} needs a server with model.lora.alpha: {}", uri, entry.alpha));
  }
  const auto require_same = [&] {
    if (find(entry.path).time != entry.time) throw InputError("the checkpoint " + uri + " has been overwritten");
  };
  require_same();
  const fs::path place = folder(entry.path);
  const WholeCheckpoint whole{.folder = place, .manifest = verify_checkpoint(place)};
  TrainerState state = read_checkpoint(whole, models_for(entry.model.recipe)).policy;
  require_same();
  return state;
}

void SavedModels::require_unchanged_base() const {
  const auto require_same = [](const ModelSource& model, const Base& base) {
    if (weights_checksum(model) == base.checksum) return;
    throw InputError(model.name + " holds other weights than when the server started");
  };
  require_same(models_.policy, base_);
  if (models_.critic) require_same(*models_.critic, critic_base_);
}

void SavedModels::remove(const SavedPath& path) const {
  if (!contains(path)) throw NotFound("there is no checkpoint " + path.uri() + " in this server's run.dir");
  const fs::path doomed = draft_of(folder(path)).concat(" removed");
  fs::rename(folder(path), doomed);
  fs::remove_all(doomed);
}

void SavedModels::remove_expired() const {
  for (const SavedEntry& entry : read_entries(all_folders())) {
    if (has_expired(entry) && contains(entry.path)) remove(entry.path);
  }
}

std::int64_t SavedModels::bytes(const SavedPath& path) const {
  std::int64_t sum = 0;
  for (const fs::path& file : files_under(folder(path))) sum += static_cast<std::int64_t>(fs::file_size(file));
  return sum;
}

std::map<std::string, fs::path> SavedModels::files(const SavedPath& path) const {
  const bool encrypted = find(path).encrypted;
  const fs::path place = folder(path);
  std::map<std::string, fs::path> by_name;
  for (const fs::path& file : files_under(place)) {
    const bool is_part = encrypted ? file.extension() == encrypted_suffix : file != place / expiry_file;
    if (is_part) by_name[file.lexically_relative(place).string()] = file;
  }
  return by_name;
}

}  // namespace troupe
