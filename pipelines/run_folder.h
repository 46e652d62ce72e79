#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace troupe {

/// `path`, or the nearest folder above it that exists.
std::filesystem::path existing_ancestor(std::filesystem::path path);

/// Why a new run cannot start in `path`, with the remedy.
std::optional<std::string> run_folder_problem(const std::filesystem::path& path);

/// A folder that this run alone writes to.
class RunFolder {
 public:
  /// Claims a new or empty folder by creating its config.yaml. Throws InputError, and then leaves nothing behind.
  RunFolder(const std::filesystem::path& path, const std::string& resolved_config);

  [[nodiscard]] std::filesystem::path config() const { return path_ / "config.yaml"; }
  [[nodiscard]] std::filesystem::path metrics() const { return path_ / "metrics.jsonl"; }
  [[nodiscard]] std::filesystem::path samples() const { return path_ / "samples.jsonl"; }
  [[nodiscard]] std::filesystem::path log() const { return path_ / "logs" / "troupe.log"; }
  [[nodiscard]] std::filesystem::path model() const { return path_ / "model"; }

  /// Takes back a run that trained nothing, so that its command works again. Other people's files stay.
  void discard() const;

 private:
  void remove_made_folders() const;

  std::filesystem::path path_;
  std::filesystem::path existed_;
};

}  // namespace troupe
