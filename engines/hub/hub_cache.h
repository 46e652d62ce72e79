#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "engines/hub/hub_settings.h"
#include "engines/hub/listing.h"

namespace troupe {

/// models--OWNER--NAME.
std::string cache_folder_name(std::string model, const std::string& kind = "models");

/// One model's or dataset's part of the cache, laid out as huggingface_hub does it, so that both can use one copy.
class HubCache {
 public:
  HubCache(const HubSettings& settings, const std::string& model, const std::string& kind = "models");

  /// The commit that `revision` is, or last pointed to.
  [[nodiscard]] std::optional<std::string> commit_of(const std::string& revision) const;
  void set_commit(const std::string& revision, const std::string& commit) const;

  /// A snapshot does not show whether it is complete, so the hub's file list is kept beside it. Throws HubError.
  [[nodiscard]] std::optional<Listing> listing(const std::string& revision) const;
  void save_listing(const std::string& revision, const Listing& listed) const;

  [[nodiscard]] std::filesystem::path snapshot(const std::string& commit) const;
  [[nodiscard]] std::filesystem::path blob(const std::string& etag) const;

  /// To be locked by whoever writes the blob or links to it.
  [[nodiscard]] std::filesystem::path lock_file(const std::string& etag) const;

  void link(const std::string& commit, const std::string& file, const std::string& etag) const;

  [[nodiscard]] bool known_absent(const std::string& commit, const std::string& file) const;
  void note_absent(const std::string& commit, const std::string& file) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
  bool symlinks_;
};

}  // namespace troupe
