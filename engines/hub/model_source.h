#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace troupe {

/// A Hugging Face model as it was found: its small files in memory, its weights still on disk.
struct ModelSource {
  std::string name;  ///< As the user gave it, for messages.
  /// config.json, generation_config.json and the tokenizer's and template's files, where they exist, by file name.
  std::map<std::string, std::string> files;
  /// Safetensors. Empty if built in, or not downloaded. If `files` has an adapter's config, the last is the adapter's.
  std::vector<std::filesystem::path> weight_files;
  bool random_weights = false;  ///< True for a built-in model, whose weights come from a seed.
};

enum class WeightAccess : std::uint8_t {
  download,
  if_present,  ///< The weights must exist, but are listed only if all are on this machine already.
  none,        ///< For the tokenizer alone: a folder then needs neither weights nor config.json.
};

/// Opens a folder, a hub name or `builtin:tiny`. Throws InputError.
ModelSource open_model(const std::string& path, WeightAccess weights = WeightAccess::download);

}  // namespace troupe
