#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace troupe {

/// One model's or dataset's part of the cache, laid out as huggingface_hub does it, so that both can use one copy.
class HubCache {
 public:
  HubCache(const std::filesystem::path& root, const std::string& model, const std::string& kind = "models");

  /// The commit that `main` last pointed to.
  [[nodiscard]] std::optional<std::string> main_commit() const;
  void set_main_commit(const std::string& commit) const;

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
};

/// Whether a name, commit or ETag from outside may become one part of a path.
bool is_plain_name(std::string_view name);

}  // namespace troupe
