#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>

#include "pipelines/run_folder/run_folder.h"

namespace troupe {

inline constexpr std::int64_t checkpoint_format = 1;

/// Its message starts with the file at fault.
class DamagedCheckpoint : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// What a checkpoint's folder must hold.
struct Manifest {
  struct File {
    std::uint64_t bytes = 0;
    std::string checksum;
  };

  std::int64_t step = 0;
  std::string name;
  std::int64_t policy_updates = 0;
  std::optional<std::int64_t> critic_updates;  ///< Set if there is a critic.
  std::map<std::string, File> files;           ///< By their paths in the folder.
};

/// JSON, whose first member is the checksum of every byte after it.
std::string render_manifest(const Manifest& manifest);

/// Throws InputError for a format that is newer than this program. Damage is left for `verify_checkpoint` to find.
void refuse_newer_checkpoint(const std::filesystem::path& folder);

/// Reads only the manifest. Throws as `verify_checkpoint` does.
Manifest read_manifest(const std::filesystem::path& folder);

/// Reads every file. Throws DamagedCheckpoint, or InputError for a format that is newer than this program.
Manifest verify_checkpoint(const std::filesystem::path& folder);

}  // namespace troupe
