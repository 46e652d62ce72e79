#include "engines/hub/model_source.h"

#include "engines/hub/adapter_source.h"
#include "engines/hub/hub_model.h"
#include "engines/hub/model_folder.h"
#include "engines/hub/tiny_model.h"
#include "engines/support/error.h"

namespace troupe {
namespace {

ModelSource open_alone(const std::string& path, WeightAccess weights) try {
  if (path == tiny_model_name) return tiny_model();
  if (path.starts_with("builtin:")) throw InputError(path + ": the only built-in model is " + tiny_model_name);
  if (std::filesystem::is_directory(path)) {
    ModelFolder folder(path);
    return read_model(path, folder, weights);
  }
  if (std::filesystem::exists(path)) throw InputError(path + ": is a file; name the folder that holds config.json");
  if (!is_hub_name(path)) {
    throw InputError(path + ": no such folder; give a model's folder, or a hub name in the form OWNER/NAME");
  }
  return open_hub_model(path, hub_settings_from_environment(), weights);
} catch (const std::filesystem::filesystem_error& error) {
  throw InputError(error.path1().string() + ": cannot be read: " + error.code().message());
}

ModelSource open_base(const ModelSource& adapter, WeightAccess weights) {
  const std::string name = base_name(adapter);
  try {
    ModelSource base = open_alone(name, weights);
    if (has_adapter(base)) throw InputError(name + ": is an adapter too; name a whole model");
    return base;
  } catch (const InputError& error) {
    throw InputError(adapter.name + "/" + adapter_config_file + ": base_model_name_or_path: " + error.what());
  }
}

}  // namespace

ModelSource open_model(const std::string& path, WeightAccess weights) {
  ModelSource source = open_alone(path, weights);
  if (!has_adapter(source)) return source;
  ModelSource base = open_base(source, weights);
  return on_base(std::move(source), std::move(base));
}

}  // namespace troupe
