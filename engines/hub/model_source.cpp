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
    throw InputError(
        path + ": no such folder; give a model's folder, or a hub name in the form OWNER/NAME or OWNER/NAME@REVISION");
  }
  return open_hub_model(path, hub_settings_from_environment(), weights);
} catch (const std::filesystem::filesystem_error& error) {
  throw InputError(error.path1().string() + ": cannot be read: " + error.code().message());
}

ModelSource open_base(const ModelSource& adapter, WeightAccess weights, const std::string& commit) {
  std::string name = base_name(adapter);
  const std::string revision = base_revision(adapter);
  if (is_hub_name(name) && name.find('@') == std::string::npos && !std::filesystem::exists(name)) {
    if (!commit.empty() && !is_commit(revision)) {
      name += "@" + commit;
    } else if (!revision.empty()) {
      name += "@" + revision;
    }
  }
  try {
    ModelSource base = open_alone(name, weights);
    if (has_adapter(base)) throw InputError(name + ": is an adapter too; name a whole model");
    return base;
  } catch (const InputError& error) {
    throw InputError(adapter.name + "/" + adapter_config_file + ": base_model_name_or_path: " + error.what());
  }
}

}  // namespace

ModelSource open_model(const std::string& path, WeightAccess weights, const std::string& base_commit) {
  ModelSource source = open_alone(path, weights);
  if (!has_adapter(source)) return source;
  ModelSource base = open_base(source, weights, base_commit);
  return on_base(std::move(source), std::move(base));
}

std::string pinned_name(const ModelSource& source) {
  return source.commit.empty() ? source.name : source.name.substr(0, source.name.find('@')) + "@" + source.commit;
}

std::map<std::string, std::string> files_to_save(const ModelSource& source) {
  std::map<std::string, std::string> files = source.files;
  files.insert(source.companions.begin(), source.companions.end());
  return files;
}

}  // namespace troupe
