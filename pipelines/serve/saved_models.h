#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engines/support/error.h"
#include "messages/requests.h"
#include "pipelines/checkpoints/checkpoint_files.h"

namespace troupe {

/// A request names something that the server does not have.
class NotFound : public InputError {
 public:
  using InputError::InputError;
};

namespace saved_kind {
inline constexpr const char* training = "weights";  ///< With the optimiser's state.
inline constexpr const char* sampler = "sampler_weights";
inline constexpr const char* external = "external_weights";
}  // namespace saved_kind

struct SavedPath {
  std::string model;
  std::string kind;
  std::string name;

  /// Throws InputError for anything but tinker://MODEL/KIND/NAME with parts that stay inside the run folder.
  static SavedPath parse(const std::string& uri);
  [[nodiscard]] std::string uri() const { return "tinker://" + model + "/" + kind + "/" + name; }
};

using Metadata = std::map<std::string, std::string>;

struct ModelInfo {
  std::string id;
  ModelRecipe recipe;
  Metadata metadata;
};

/// Times are in microseconds since 1970.
struct SavedEntry {
  SavedPath path;
  ModelInfo model;
  Metadata metadata;
  std::int64_t time = 0;
  std::optional<std::int64_t> expires;
  std::string base;           ///< Which base it fits.
  std::string base_checksum;  ///< The checksum of that base's weights. The first release recorded none.
  double alpha = 0;
  bool encrypted = false;
};

inline constexpr const char* encrypted_suffix = ".age";

/// Writes an encrypted copy of a file. Blocks.
using Encrypt = std::function<void(const std::filesystem::path& from, const std::filesystem::path& to)>;

std::int64_t microseconds_now();

/// The checkpoints of a server's clients, each complete or absent whenever the server is killed. Safe on any thread.
class SavedModels {
 public:
  /// Clears up after killed saves, and reads the whole base. `models` gives the base, the alpha and the seed, and any
  /// other base of critics.
  SavedModels(std::filesystem::path root, CheckpointModels models, const std::string& base_name);

  /// The same bases, with checkpoints in another folder.
  [[nodiscard]] SavedModels in_folder(std::filesystem::path root) const;

  /// Blocks. It sets the entry's base and alpha.
  void save(SavedEntry entry, const TrainerState& state, const Encrypt& encrypt = nullptr) const;

  /// Without a time, the checkpoint lasts until it is removed. Throws NotFound.
  void set_expiry(const SavedPath& path, std::optional<std::int64_t> expires) const;
  /// Whether it exists, and never expires.
  [[nodiscard]] bool lasts(const SavedPath& path) const;

  [[nodiscard]] bool contains(const SavedPath& path) const;
  /// Throws NotFound.
  [[nodiscard]] SavedEntry find(const SavedPath& path) const;
  /// The newest first.
  [[nodiscard]] std::vector<SavedEntry> list() const;

  /// Blocks, while it verifies the files. Throws InputError if the entry has changed, or was made from another base.
  [[nodiscard]] TrainerState load(const SavedEntry& entry) const;

  /// Blocks. Throws InputError if the base's files no longer hold the weights that the server started with.
  void require_unchanged_base() const;

  void remove(const SavedPath& path) const;
  void remove_expired() const;

  [[nodiscard]] std::filesystem::path folder(const SavedPath& path) const;
  [[nodiscard]] std::int64_t bytes(const SavedPath& path) const;
  /// What a download has, by name. Throws NotFound.
  [[nodiscard]] std::map<std::string, std::filesystem::path> files(const SavedPath& path) const;

 private:
  struct Base {
    Base(const ModelSource& model, const std::string& called, const CheckpointModels& models);

    std::string source;  ///< Where its weights are.
    std::string name;
    std::string checksum;
    double alpha;
  };

  [[nodiscard]] const Base& base_of(const ModelRecipe& recipe) const { return recipe.critic ? critic_base_ : base_; }
  [[nodiscard]] CheckpointModels models_for(const ModelRecipe& recipe) const;
  [[nodiscard]] std::vector<std::filesystem::path> all_folders() const;

  std::filesystem::path root_;
  CheckpointModels models_;
  Base base_;
  Base critic_base_;
};

}  // namespace troupe
