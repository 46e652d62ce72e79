#include "engines/hub/hub_model.h"

#include <spdlog/spdlog.h>

#include <map>
#include <optional>
#include <system_error>

#include "engines/hub/adapter_source.h"
#include "engines/hub/file_lock.h"
#include "engines/hub/hub_cache.h"
#include "engines/hub/hub_client.h"
#include "engines/hub/model_folder.h"
#include "engines/support/error.h"

namespace troupe {
namespace {

/// One commit's folder in the cache, which fills from the hub.
class Snapshot final : public ModelFolder {
 public:
  Snapshot(const HubCache& cache, HubClient& client, const std::string& commit)
      : ModelFolder(cache.snapshot(commit)), cache_(&cache), client_(&client), commit_(commit) {}

  [[nodiscard]] bool offers(const std::string& file) override {
    return holds(file) || (!cache_->known_absent(commit_, file) && remote(file).exists);
  }

  std::filesystem::path fetch(const std::string& file) override {
    if (!holds(file)) {
      const RemoteFile& source = remote(file);
      const FileLock lock(cache_->lock_file(source.etag));
      const std::filesystem::path blob = cache_->blob(source.etag);
      if (!std::filesystem::exists(blob)) client_->download(source, blob);
      cache_->link(commit_, file, source.etag);
    }
    return ModelFolder::fetch(file);
  }

 private:
  const RemoteFile& remote(const std::string& file) {
    if (const auto known = remotes_.find(file); known != remotes_.end()) return known->second;
    const RemoteFile& found = remotes_[file] = client_->look_up(commit_, file);
    // The note is believed for ever, so a mirror's bare 404 does not earn one.
    if (!found.exists && found.commit == commit_) cache_->note_absent(commit_, file);
    return found;
  }

  const HubCache* cache_;
  HubClient* client_;
  std::string commit_;
  std::map<std::string, RemoteFile> remotes_;
};

std::optional<ModelSource> from_cache(const std::string& name, const HubCache& cache, WeightAccess weights) {
  const std::optional<std::string> commit = cache.main_commit();
  if (!commit) return std::nullopt;
  ModelFolder folder(cache.snapshot(*commit));
  if (!folder.holds("config.json") && !folder.holds(adapter_config_file)) return std::nullopt;
  try {
    return read_model(name, folder, weights);
  } catch (const InputError&) {
    return std::nullopt;  // Only part of the model was ever downloaded.
  }
}

std::string latest_commit(const std::string& name, HubSettings settings, bool has_fallback) {
  if (has_fallback) settings.attempts = 1;
  HubClient client(name, settings);
  for (const char* file : {"config.json", adapter_config_file}) {
    if (const RemoteFile config = client.look_up("main", file); config.exists) return config.commit;
  }
  throw HubError("has no config.json on the hub; choose a model in transformers' format, or a PEFT adapter");
}

ModelSource from_hub(const std::string& name, const HubSettings& settings, const HubCache& cache, WeightAccess weights,
                     bool has_fallback) try {
  const std::string commit = latest_commit(name, settings, has_fallback);
  HubClient client(name, settings);
  Snapshot snapshot(cache, client, commit);
  ModelSource source = read_model(name, snapshot, weights);
  // A copy that works offline is given up only for another that does.
  if (!source.weight_files.empty() || !from_cache(name, cache, WeightAccess::download)) cache.set_main_commit(commit);
  return source;
} catch (const std::system_error& error) {
  throw HubError(fmt::format("cannot write to the cache ({}); make room, or move it with HF_HOME", error.what()));
}

}  // namespace

bool is_hub_name(std::string_view name) {
  const std::size_t slash = name.find('/');
  if (slash == std::string_view::npos) return is_plain_name(name);
  return is_plain_name(name.substr(0, slash)) && is_plain_name(name.substr(slash + 1));
}

ModelSource open_hub_model(const std::string& name, const HubSettings& settings, WeightAccess weights) {
  const HubCache cache(settings.cache, name);
  std::optional<ModelSource> cached = from_cache(name, cache, weights);
  if (settings.offline) {
    if (cached) return std::move(*cached);
    throw InputError(fmt::format("{}: is not a folder, nor whole in {}, and HF_HUB_OFFLINE is set; unset it. {}", name,
                                 settings.cache.string(), offline_advice));
  }
  try {
    return from_hub(name, settings, cache, weights, cached.has_value());
  } catch (const HubError& error) {
    if (!cached) throw InputError(name + ": " + error.what());
    spdlog::warn("{}: using the cached copy, as the hub's cannot be had; HF_HUB_OFFLINE=1 skips the attempt", name);
    spdlog::debug("{}: {}", name, error.what());
    return std::move(*cached);
  }
}

}  // namespace troupe
