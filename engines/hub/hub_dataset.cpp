#include "engines/hub/hub_dataset.h"

#include <fnmatch.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <optional>
#include <system_error>
#include <vector>

#include "engines/hub/file_lock.h"
#include "engines/hub/hub_cache.h"
#include "engines/hub/hub_client.h"
#include "engines/hub/hub_name.h"
#include "engines/support/error.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

struct Address {
  std::string start;  ///< The address up to the pattern.
  HubName name;
  std::string pattern;
};

/// Files of one commit, by their addresses.
struct Fetched {
  std::string commit;
  std::map<std::string, fs::path> files;
};

Address parse_address(const std::string& text) {
  const std::string rest = text.substr(hub_dataset_prefix.size());
  const auto part_end = [&](std::size_t from) { return std::min(rest.find('/', from), rest.size()); };
  std::size_t end = part_end(part_end(0) + 1);
  // As in huggingface_hub, only these two kinds of revision may have their slashes unescaped.
  for (const std::string_view ref : {"@refs/convert/", "@refs/pr/"}) {
    if (const std::size_t at = rest.find(ref); at < end) end = part_end(at + ref.size());
  }
  const std::optional<HubName> name = parse_hub_name(std::string_view(rest).substr(0, end));
  if (!name) {
    throw InputError(text + ": write hf://datasets/OWNER/NAME/FILE, with @BRANCH or @COMMIT after NAME if need be");
  }
  return {.start = text.substr(0, hub_dataset_prefix.size() + end) + "/",
          .name = *name,
          .pattern = rest.substr(std::min(end + 1, rest.size()))};
}

/// `**` also crosses folders, and `**/` may stand for none.
bool matches_pattern(const std::string& pattern, const std::string& file) {
  const auto fits = [](const std::string& part, const std::string& text) {
    return ::fnmatch(part.c_str(), text.c_str(), FNM_PATHNAME | FNM_PERIOD) == 0;
  };
  const std::size_t stars = pattern.find("**");
  if (stars == std::string::npos) return fits(pattern, file);
  const std::string before = pattern.substr(0, stars);
  const std::string after = pattern.substr(std::min(pattern.find_first_not_of('*', stars), pattern.size()));
  const bool alone = (before.empty() || before.ends_with('/')) && after.starts_with('/');
  std::string spanned = before + "*";
  if (alone && matches_pattern(before + after.substr(1), file)) return true;
  for (auto folders = std::ranges::count(file, '/'); folders >= 0; --folders, spanned += "/*") {
    if (matches_pattern(spanned + after, file)) return true;
  }
  return false;
}

std::vector<std::string> matching(const Listing& listing, const Address& address) {
  std::vector<std::string> files;
  std::ranges::copy_if(listing.files, std::back_inserter(files), [&](const std::string& file) {
    return file == address.pattern || matches_pattern(address.pattern, file);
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
        repository_("datasets/" + address_.name.repository),
        cache_(settings, address_.name.repository, "datasets") {}

  /// A pattern needs the saved listing, or a partly cached set of files could pass for the whole set.
  [[nodiscard]] std::optional<Fetched> from_cache() const {
    const std::optional<Listing> listing = cache_.listing(address_.name.revision);
    Fetched fetched{.commit = listing ? listing->commit : cache_.commit_of(address_.name.revision).value_or("")};
    for (const std::string& name : listing ? matching(*listing, address_) : std::vector{address_.pattern}) {
      const fs::path file = cache_.snapshot(fetched.commit) / name;
      if (!fs::is_regular_file(file)) return std::nullopt;
      fetched.files[address_.start + name] = file;
    }
    return fetched.files.empty() ? std::nullopt : std::optional(fetched);
  }

  [[nodiscard]] Fetched from_hub(HubSettings settings, bool has_fallback) const try {
    HubClient client(repository_, settings);
    if (has_fallback) settings.attempts = 1;
    const Listing listing = HubClient(repository_, settings).list(address_.name.revision);
    Fetched fetched{.commit = listing.commit};
    for (const std::string& name : matching(listing, address_)) {
      const fs::path& path = fetched.files[address_.start + name] = cache_.snapshot(listing.commit) / name;
      if (fs::exists(path)) continue;
      const RemoteFile remote = client.look_up(listing.commit, name);
      if (!remote.exists) throw HubError("the hub lists " + name + " but does not offer it; check HF_ENDPOINT");
      const FileLock lock(cache_.lock_file(remote.etag));
      if (!fs::exists(path) && !fs::exists(cache_.blob(remote.etag))) client.download(remote, cache_.blob(remote.etag));
      cache_.link(listing.commit, name, remote.etag);
    }
    if (fetched.files.empty()) {
      throw InputError(fmt::format("{}{}: matches no file; after the dataset's name, give a file or a pattern for: {}",
                                   address_.start, address_.pattern, some_files(listing)));
    }
    cache_.set_commit(address_.name.revision, listing.commit);
    for (const std::string& revision : {address_.name.revision, listing.commit}) cache_.save_listing(revision, listing);
    return fetched;
  } catch (const std::system_error& error) {
    throw HubError(fmt::format("cannot write to the cache ({}); make room, or move it with HF_HOME", error.what()));
  }

 private:
  Address address_;
  std::string repository_;
  HubCache cache_;
};

Fetched fetch_dataset(const std::string& text, const HubSettings& settings) {
  const Address address = parse_address(text);
  const Dataset dataset(address, settings);
  std::optional<Fetched> cached;
  try {
    cached = dataset.from_cache();
    const bool settled = cached && is_commit(address.name.revision);
    if (!settings.offline && !settled) return dataset.from_hub(settings, cached.has_value());
  } catch (const HubError& error) {
    if (!cached) throw InputError(text + ": " + error.what());
    spdlog::warn("{}: using the cached copy, as the hub's cannot be had; HF_HUB_OFFLINE=1 skips the attempt", text);
  }
  if (cached) return std::move(*cached);
  throw InputError(
      fmt::format("{}: is not whole in {}, and HF_HUB_OFFLINE is set; unset it", text, settings.cache.string()));
}

}  // namespace

std::map<std::string, fs::path> fetch_hub_dataset(const std::string& address, const HubSettings& settings) {
  return fetch_dataset(address, settings).files;
}

std::string pinned_dataset(const std::string& source, const HubSettings& settings) {
  if (!source.starts_with(hub_dataset_prefix)) return source;
  const Address address = parse_address(source);
  return fmt::format("{}{}@{}/{}", hub_dataset_prefix, address.name.repository, fetch_dataset(source, settings).commit,
                     address.pattern);
}

}  // namespace troupe
