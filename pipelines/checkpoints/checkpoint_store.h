#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "pipelines/checkpoints/manifest.h"

namespace troupe {

struct WholeCheckpoint {
  std::filesystem::path folder;
  Manifest manifest;
};

struct CheckpointSearch {
  struct Damage {
    std::filesystem::path folder;
    std::string problem;
  };

  std::optional<WholeCheckpoint> newest;
  std::vector<Damage> passed_over;
};

/// A run's checkpoints/ folder. Every step-* folder in it is complete, whenever the process is killed.
class CheckpointStore {
 public:
  explicit CheckpointStore(std::filesystem::path path) : path_(std::move(path)) {}

  [[nodiscard]] bool empty() const;

  /// Changes nothing. Throws if there are checkpoints and all are damaged, and InputError for a newer format.
  [[nodiscard]] CheckpointSearch search() const;

  /// Clears up after killed saves. Damaged checkpoints are renamed, so that none is kept in place of an intact one.
  void tidy(CheckpointSearch& search) const;

  /// `fill` writes and syncs a draft, which then takes the place of any checkpoint with that step and name.
  std::filesystem::path add(std::int64_t step, const std::string& name,
                            const std::function<void(const std::filesystem::path&)>& fill) const;

  /// Removes the unnamed checkpoints, except the newest `keep` and any that holds one of the `spared` paths. Here and
  /// in `add`, files that a user has put into a checkpoint move to left-in-NAME/.
  void rotate(std::int64_t keep, const std::vector<std::filesystem::path>& spared = {}) const;

  /// The folder and step of each checkpoint, the newest first. None is read.
  [[nodiscard]] std::vector<std::pair<std::filesystem::path, std::int64_t>> list() const;

 private:
  void remove_drafts() const;

  std::filesystem::path path_;
};

}  // namespace troupe
