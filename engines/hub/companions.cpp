#include "engines/hub/companions.h"

#include <nlohmann/json.hpp>

#include <sstream>
#include <vector>

#include "engines/hub/hub_name.h"
#include "engines/support/files.h"

namespace troupe {
namespace {

bool is_licence(const std::string& file) {
  return file.starts_with("LICENSE") || file.starts_with("NOTICE") || file.starts_with("USE_POLICY");
}

/// What turns images and video into a model's inputs.
bool is_processor_config(const std::string& file) {
  return file == "preprocessor_config.json" || file == "video_preprocessor_config.json" ||
         file == "processor_config.json";
}

/// Adds the modules of `auto_map`'s classes, each written MODULE.CLASS. OWNER/NAME--MODULE.CLASS is another
/// repository's.
void add_named_modules(const nlohmann::json& classes, std::vector<std::string>& modules) {
  const auto add = [&](const nlohmann::json& name) {
    if (!name.is_string()) return;
    const auto& text = name.get_ref<const std::string&>();
    if (text.find("--") == std::string::npos) modules.push_back(text.substr(0, text.rfind('.')));
  };
  for (const nlohmann::json& entry : classes) {
    for (const nlohmann::json& name : entry) add(name);  // A tokenizer has a slow class and a fast one.
  }
}

/// Adds the modules named by `from .MODULE import NAME` and `from . import MODULE`.
void add_imported_modules(const std::string& code, std::vector<std::string>& modules) {
  std::istringstream lines(code);
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line);
    std::string from;
    std::string module;
    std::string keyword;
    if (!(words >> from >> module >> keyword) || from != "from" || !module.starts_with('.')) continue;
    if (module != ".") {
      modules.push_back(module.substr(1));
      continue;
    }
    while (words >> module) modules.push_back(module.substr(0, module.find(',')));
  }
}

/// Only the code that a config names is taken, since a model's folder may hold its user's own scripts too.
void add_code(ModelFolder& folder, const std::map<std::string, std::string>& files,
              std::map<std::string, std::string>& companions) {
  std::vector<std::string> modules;
  for (const char* name : {"config.json", "tokenizer_config.json"}) {
    if (!files.contains(name)) continue;
    const auto config = nlohmann::json::parse(files.at(name), nullptr, /*allow_exceptions=*/false);
    if (config.contains("auto_map")) add_named_modules(config["auto_map"], modules);
  }
  while (!modules.empty()) {
    const std::string file = modules.back() + ".py";
    modules.pop_back();
    if (!is_plain_name(file) || companions.contains(file) || !folder.offers(file)) continue;
    add_imported_modules(companions[file] = read_file(folder.fetch(file)), modules);
  }
}

}  // namespace

bool is_tokenizer_companion(const std::string& file) {
  if (file.find('/') != std::string::npos) {
    return file.starts_with(std::string(named_templates_folder) + "/") && file.ends_with(".jinja");
  }
  return file == "chat_template.jinja" || file == "tekken.json" || file.starts_with("tokenizer.model") ||
         file.ends_with(".tiktoken") || file == "tiktoken.model" || file == "spiece.model";
}

std::map<std::string, std::string> read_companions(ModelFolder& folder,
                                                   const std::map<std::string, std::string>& files) {
  std::vector<std::string> names = folder.list();
  names.emplace_back("tokenizer.model");  // A mirror may not list its files.
  std::map<std::string, std::string> companions;
  for (const std::string& name : names) {
    const bool wanted =
        is_tokenizer_companion(name) || is_processor_config(name) || (is_licence(name) && is_plain_name(name));
    if (!wanted || files.contains(name) || companions.contains(name) || !folder.offers(name)) continue;
    companions[name] = read_file(folder.fetch(name));
  }
  add_code(folder, files, companions);
  return companions;
}

}  // namespace troupe
