#include "engines/hub/hub_dataset.h"

#include <fnmatch.h>
#include <nlohmann/json.hpp>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <optional>
#include <system_error>
#include <vector>

#include "engines/hub/file_lock.h"
#include "engines/hub/hub_cache.h"
#include "engines/hub/hub_client.h"
#include "engines/hub/hub_model.h"
#include "engines/support/error.h"
#include "engines/support/files.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;
using Files = std::map<std::string, fs::path>;

struct Address {
  std::string start;  ///< Up to the pattern.
  std::string dataset;
  std::string revision = "main";
  std::string pattern;
};

Address parse_address(const std::string& text) {
  const std::string rest = text.substr(hub_dataset_prefix.size());
  const std::size_t end = std::min(rest.find('/', rest.find('/') + 1), rest.size());
  const std::size_t at = std::min(rest.find('@'), end);
  Address address{.start = text.substr(0, hub_dataset_prefix.size() + end) + "/",
                  .dataset = rest.substr(0, at),
                  .pattern = rest.substr(std::min(end + 1, rest.size()))};
  if (at < end) address.revision = rest.substr(at + 1, end - at - 1);
  if (!is_hub_name(address.dataset) || !is_plain_name(address.revision)) {
    throw InputError(text + ": write hf://datasets/OWNER/NAME/FILE, with @BRANCH or @COMMIT after NAME if need be");
  }
  return address;
}

/// A commit and its files.
struct Listing {
  explicit Listing(const std::string& json) try {
    const auto description = nlohmann::json::parse(json);
    commit = description.at("sha").get<std::string>();
    for (const auto& sibling : description.at("siblings")) {
      const fs::path file = sibling.at("rfilename").get<std::string>();
      if (file.is_relative() && std::ranges::find(file, "..") == file.end()) files.push_back(file);
    }
    if (!is_plain_name(commit)) throw HubError("the hub named no usable commit; check HF_ENDPOINT and any proxy");
  } catch (const nlohmann::json::exception&) {
    throw HubError("the hub's list of its files cannot be read; check HF_ENDPOINT and any proxy");
  }

  std::string commit;
  std::vector<std::string> files;
};

std::vector<std::string> matching(const Listing& listing, const Address& address) {
  std::vector<std::string> files;
  std::ranges::copy_if(listing.files, std::back_inserter(files), [&](const std::string& file) {
    return file == address.pattern || ::fnmatch(address.pattern.c_str(), file.c_str(), FNM_PATHNAME) == 0;
  });
  return files;
}

std::string some_files(const Listing& listing) {
  constexpr std::size_t most = 12;
  std::string names;
  std::size_t count = 0;
  for (const std::string& file : listing.files) {
    if (file.starts_with('.') || file.ends_with(".md")) continue;
    if (++count <= most) names += (count == 1 ? "" : ", ") + file;
  }
  return count > most ? fmt::format("{} and {} more", names, count - most) : names;
}

class Dataset {
 public:
  Dataset(Address address, const HubSettings& settings)
      : address_(std::move(address)),
        repository_("datasets/" + address_.dataset),
        cache_(settings.cache, address_.dataset, "datasets"),
        saved_listing_(cache_.snapshot("").parent_path().parent_path() / ".listings" / address_.revision) {}

  /// A pattern needs the saved listing, or part of its files could pass for all.
  [[nodiscard]] std::optional<Files> from_cache() const {
    std::string commit = address_.revision == "main" ? cache_.main_commit().value_or("") : address_.revision;
    std::vector<std::string> names = {address_.pattern};
    if (fs::exists(saved_listing_)) {
      const Listing listing(read_file(saved_listing_));
      commit = listing.commit;
      names = matching(listing, address_);
    }
    Files files;
    for (const std::string& name : names) {
      const fs::path file = cache_.snapshot(commit) / name;
      if (!fs::is_regular_file(file)) return std::nullopt;
      files[address_.start + name] = file;
    }
    return files.empty() ? std::nullopt : std::optional(files);
  }

  [[nodiscard]] Files from_hub(HubSettings settings, bool has_fallback) const try {
    HubClient client(repository_, settings);
    if (has_fallback) settings.attempts = 1;
    const std::string description = HubClient(repository_, settings).describe(address_.revision);
    const Listing listing(description);
    Files files;
    for (const std::string& name : matching(listing, address_)) {
      const fs::path& path = files[address_.start + name] = cache_.snapshot(listing.commit) / name;
      if (fs::exists(path)) continue;
      const RemoteFile remote = client.look_up(listing.commit, name);
      if (!remote.exists) throw HubError("the hub lists " + name + " but does not offer it; check HF_ENDPOINT");
      const FileLock lock(cache_.lock_file(remote.etag));
      if (!fs::exists(cache_.blob(remote.etag))) client.download(remote, cache_.blob(remote.etag));
      cache_.link(listing.commit, name, remote.etag);
    }
    if (files.empty()) {
      throw InputError(fmt::format("{}{}: matches no file; after the dataset's name, give a file or a pattern for: {}",
                                   address_.start, address_.pattern, some_files(listing)));
    }
    save(listing, description);
    return files;
  } catch (const std::system_error& error) {
    throw HubError(fmt::format("cannot write to the cache ({}); make room, or move it with HF_HOME", error.what()));
  }

 private:
  void save(const Listing& listing, const std::string& description) const {
    if (fs::exists(saved_listing_) && Listing(read_file(saved_listing_)).commit == listing.commit) return;
    if (address_.revision == "main") cache_.set_main_commit(listing.commit);
    const FileLock lock(cache_.lock_file("listing"));
    fs::create_directories(saved_listing_.parent_path());
    write_file(saved_listing_, description);
  }

  Address address_;
  std::string repository_;
  HubCache cache_;
  fs::path saved_listing_;
};

}  // namespace

Files fetch_hub_dataset(const std::string& address, const HubSettings& settings) {
  const Dataset dataset(parse_address(address), settings);
  std::optional<Files> cached;
  try {
    cached = dataset.from_cache();
    if (!settings.offline) return dataset.from_hub(settings, cached.has_value());
  } catch (const HubError& error) {
    if (!cached) throw InputError(address + ": " + error.what());
    spdlog::warn("{}: using the cached copy, as the hub's cannot be had; HF_HUB_OFFLINE=1 skips the attempt", address);
  }
  if (cached) return std::move(*cached);
  throw InputError(
      fmt::format("{}: is not whole in {}, and HF_HUB_OFFLINE is set; unset it", address, settings.cache.string()));
}

}  // namespace troupe
