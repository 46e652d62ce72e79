#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace troupe {

/// A Hugging Face model as it was found: its small files in memory, its weights still on disk.
struct ModelSource {
  std::string name;  ///< As the user gave it, for error messages.
  /// config.json, generation_config.json and the tokenizer's and template's files, where they exist, by file name.
  std::map<std::string, std::string> files;
  /// Safetensors. Empty if built in, or not downloaded. If `files` has an adapter's config, the last is the adapter's.
  std::vector<std::filesystem::path> weight_files;
  bool random_weights = false;  ///< True for a built-in model, whose weights come from a seed.
  std::string commit;           ///< Set for a model from the hub.
  std::string base_commit;      ///< Set for an adapter whose base is from the hub.
  /// Files that only other programs load, by relative path: custom code, SentencePiece's model, named templates and
  /// licences. Read along with the weights.
  std::map<std::string, std::string> companions;
};

enum class WeightAccess : std::uint8_t {
  download,
  if_present,  ///< The weights must exist, but are listed only if all are on this machine already.
  none,        ///< For the tokenizer alone: a folder then needs neither weights nor config.json.
};

/// Opens a folder, a hub name with or without @REVISION, or `builtin:tiny`. `base_commit` pins the base of an adapter
/// whose config names no commit. Throws InputError.
ModelSource open_model(const std::string& path, WeightAccess weights = WeightAccess::download,
                       const std::string& base_commit = {});

/// NAME@COMMIT, which opens the same files for ever. For a model that is not from the hub, its name.
std::string pinned_name(const ModelSource& source);

/// The files of an exported model other than its weights, by relative path.
std::map<std::string, std::string> files_to_save(const ModelSource& source);

}  // namespace troupe
