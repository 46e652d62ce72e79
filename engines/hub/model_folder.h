#pragma once

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "engines/hub/model_source.h"

namespace troupe {

/// A model's files in a folder. A subclass may download them on demand.
class ModelFolder {
 public:
  explicit ModelFolder(std::filesystem::path path) : path_(std::move(path)) {}
  virtual ~ModelFolder() = default;

  /// Whether the model has `file`, locally or remotely.
  [[nodiscard]] virtual bool offers(const std::string& file) { return holds(file); }

  /// The local path of an offered file, which is downloaded if needed.
  virtual std::filesystem::path fetch(const std::string& file) { return path_ / file; }

  /// The relative paths of its files: at least those at the top, and its named templates.
  [[nodiscard]] virtual std::vector<std::string> list();

  [[nodiscard]] bool holds(const std::string& file) const { return std::filesystem::is_regular_file(path_ / file); }

 private:
  std::filesystem::path path_;
};

/// Throws InputError, starting with `name`, if the config or the safetensors weights are missing. An adapter comes
/// without its base.
ModelSource read_model(const std::string& name, ModelFolder& folder, WeightAccess weights);

}  // namespace troupe
