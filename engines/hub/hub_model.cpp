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
      if (!holds(file) && !std::filesystem::exists(blob)) client_->download(source, blob);
      cache_->link(commit_, file, source.etag);
    }
    return ModelFolder::fetch(file);
  }

  [[nodiscard]] std::vector<std::string> list() override {
    if (const auto saved = cache_->listing(commit_)) return saved->files;
    try {
      const Listing listing = client_->list(commit_);
      cache_->save_listing(commit_, listing);
      return listing.files;
    } catch (const HubRefusal&) {
      return ModelFolder::list();  // Some mirrors serve files but no listing.
    }
  }

 private:
  const RemoteFile& remote(const std::string& file) {
    if (const auto known = remotes_.find(file); known != remotes_.end()) return known->second;
    const RemoteFile& found = remotes_[file] = client_->look_up(commit_, file);
    // The cache never rechecks a file marked absent, so a mirror's 404 without a commit is not recorded.
    if (!found.exists && found.commit == commit_) cache_->note_absent(commit_, file);
    return found;
  }

  const HubCache* cache_;
  HubClient* client_;
  std::string commit_;
  std::map<std::string, RemoteFile> remotes_;
};

class HubModel {
 public:
  HubModel(const std::string& text, const HubSettings& settings)
      : text_(text), name_(parse_hub_name(text).value()), cache_(settings, name_.repository) {}

  [[nodiscard]] std::optional<ModelSource> from_cache(WeightAccess weights) const {
    const std::optional<std::string> commit = cache_.commit_of(name_.revision);
    if (!commit) return std::nullopt;
    ModelFolder folder(cache_.snapshot(*commit));
    if (!folder.holds("config.json") && !folder.holds(adapter_config_file)) return std::nullopt;
    try {
      return read(folder, *commit, weights);
    } catch (const InputError&) {
      return std::nullopt;  // Only part of the model was ever downloaded.
    }
  }

  [[nodiscard]] ModelSource from_hub(const HubSettings& settings, WeightAccess weights, bool has_fallback) const try {
    HubSettings brief = settings;
    if (has_fallback) brief.attempts = 1;
    // A cached commit cannot have changed, though it may lack some small files.
    const bool settled = has_fallback && is_commit(name_.revision);
    const std::string commit = settled ? name_.revision : latest_commit(brief);
    HubClient client(name_.repository, settled ? brief : settings);
    Snapshot snapshot(cache_, client, commit);
    ModelSource source = read(snapshot, commit, weights);
    // Move the cached revision only to a commit with weights, unless the old one has none, so offline use keeps
    // working.
    if (!source.weight_files.empty() || !from_cache(WeightAccess::download)) cache_.set_commit(name_.revision, commit);
    return source;
  } catch (const std::system_error& error) {
    throw HubError(fmt::format("cannot write to the cache ({}); make room, or move it with HF_HOME", error.what()));
  }

 private:
  [[nodiscard]] ModelSource read(ModelFolder& folder, const std::string& commit, WeightAccess weights) const {
    ModelSource source = read_model(text_, folder, weights);
    source.commit = commit;
    return source;
  }

  [[nodiscard]] std::string latest_commit(const HubSettings& settings) const {
    HubClient client(name_.repository, settings);
    for (const char* file : {"config.json", adapter_config_file}) {
      if (const RemoteFile config = client.look_up(name_.revision, file); config.exists) return config.commit;
    }
    throw HubError("has no config.json on the hub; choose a model in transformers' format, or a PEFT adapter");
  }

  std::string text_;
  HubName name_;
  HubCache cache_;
};

}  // namespace

ModelSource open_hub_model(const std::string& name, const HubSettings& settings, WeightAccess weights) {
  const HubModel model(name, settings);
  std::optional<ModelSource> cached = model.from_cache(weights);
  if (settings.offline) {
    if (cached) return std::move(*cached);
    throw InputError(fmt::format("{}: is not a folder, nor whole in {}, and HF_HUB_OFFLINE is set; unset it. {}", name,
                                 settings.cache.string(), offline_advice));
  }
  try {
    return model.from_hub(settings, weights, cached.has_value());
  } catch (const HubError& error) {
    if (!cached) throw InputError(name + ": " + error.what());
    spdlog::warn("{}: using the cached copy, as the hub's cannot be had; HF_HUB_OFFLINE=1 skips the attempt", name);
    spdlog::debug("{}: {}", name, error.what());
    return std::move(*cached);
  }
}

}  // namespace troupe
