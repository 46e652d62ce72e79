#include "engines/hub/model_folder.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <set>

#include "engines/hub/adapter_source.h"
#include "engines/hub/companions.h"
#include "engines/support/error.h"
#include "engines/support/files.h"

namespace troupe {
namespace {

constexpr std::array small_files{"config.json",
                                 "generation_config.json",
                                 "tokenizer.json",
                                 "tokenizer_config.json",
                                 "special_tokens_map.json",
                                 "added_tokens.json",
                                 "chat_template.jinja",
                                 "chat_template.json",
                                 "vocab.json",
                                 "merges.txt"};
constexpr const char* single_file = "model.safetensors";
constexpr const char* shard_index = "model.safetensors.index.json";
constexpr std::string_view index_suffix = ".index.json";

bool is_shard_name(const std::string& name) {
  const auto leaves_folder = [](char c) { return c == '/' || c == '\\' || c == '\0'; };
  return name.ends_with(".safetensors") && std::ranges::none_of(name, leaves_folder);
}

std::set<std::string> shards_in(const std::string& place, const std::string& text) {
  const auto index = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object() || map->empty()) {
    throw InputError(place + " is not JSON with a weight_map; download or save the model again");
  }
  std::set<std::string> shards;
  for (const auto& [tensor, shard] : map->items()) {
    if (!shard.is_string() || !is_shard_name(shard.get<std::string>())) {
      throw InputError(
          fmt::format("{} must place '{}' in a .safetensors file beside it; save the model again", place, tensor));
    }
    shards.insert(shard.get<std::string>());
  }
  return shards;
}

/// Takes `transformers_weights` out of the config, as transformers does: a saved copy has the usual names.
std::string take_weights_name(ModelSource& source, ModelFolder& folder) {
  constexpr const char* key = "transformers_weights";
  std::string& text = source.files.at("config.json");
  if (text.find(key) == std::string::npos) return {};
  auto config = nlohmann::ordered_json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!config.contains(key) || config[key].is_null()) return {};
  std::string file = config[key].is_string() ? config[key].get<std::string>() : "";
  const std::size_t suffix = file.ends_with(index_suffix) ? index_suffix.size() : 0;
  if (!is_shard_name(file.substr(0, file.size() - suffix)) || !folder.offers(file)) {
    throw InputError(fmt::format(
        "{}/config.json: {}: must name a .safetensors file or index beside it; mend or remove it", source.name, key));
  }
  config.erase(key);
  text = config.dump(2) + "\n";
  return file;
}

/// `file` is empty unless the config names one.
std::set<std::string> weight_file_names(const std::string& name, ModelFolder& folder, std::string file) {
  if (file.empty()) file = folder.offers(single_file) ? single_file : shard_index;
  if (!file.ends_with(index_suffix)) return {file};
  if (folder.offers(file)) {
    std::set<std::string> shards = shards_in(name + ": " + file, read_file(folder.fetch(file)));
    const auto missing = std::ranges::find_if_not(shards, [&](const std::string& one) { return folder.offers(one); });
    if (missing == shards.end()) return shards;
    throw InputError(name + ": " + file + " lists " + *missing + ", which is missing; copy the whole model");
  }
  if (folder.offers("pytorch_model.bin") || folder.offers("pytorch_model.bin.index.json")) {
    throw InputError(name +
                     ": its weights are pickled (pytorch_model.bin), and only safetensors are read; load it in "
                     "transformers, call save_pretrained(FOLDER), and use that folder");
  }
  throw InputError(name + ": has neither " + single_file + " nor " + shard_index +
                   "; choose a model with safetensors weights");
}

/// A template for tools lies in a subfolder. transformers also reads both from tokenizer_config.json, which keeps a
/// model's files in one flat list.
void gather_templates(ModelFolder& folder, std::map<std::string, std::string>& files) {
  const std::string tool_use = "additional_chat_templates/tool_use.jinja";
  if (!files.contains("chat_template.jinja") || !files.contains("tokenizer_config.json") || !folder.offers(tool_use))
    return;
  auto config = nlohmann::ordered_json::parse(files["tokenizer_config.json"], nullptr, /*allow_exceptions=*/false);
  if (!config.is_object()) return;  // The tokenizer reports it.
  config["chat_template"] = {{{"name", "default"}, {"template", files["chat_template.jinja"]}},
                             {{"name", "tool_use"}, {"template", read_file(folder.fetch(tool_use))}}};
  files["tokenizer_config.json"] = config.dump(2, ' ', false, nlohmann::ordered_json::error_handler_t::replace);
  files.erase("chat_template.jinja");
}

void refuse_lfs_pointer(const std::filesystem::path& file) {
  constexpr std::uintmax_t largest_pointer = 1024;
  if (std::filesystem::file_size(file) <= largest_pointer && read_file(file).starts_with("version https://git-lfs")) {
    throw InputError(file.string() + ": is a Git LFS pointer, not the weights; run `git lfs pull` in its folder");
  }
}

/// An adapter is small, so it is always fetched.
void add_adapter(ModelSource& source, ModelFolder& folder) {
  source.files[adapter_config_file] = read_file(folder.fetch(adapter_config_file));
  if (!folder.offers(adapter_weights_file)) {
    throw InputError(source.name + ": has no " + adapter_weights_file +
                     "; load the adapter in peft, call save_pretrained(FOLDER), and use that folder");
  }
  source.weight_files = {folder.fetch(adapter_weights_file)};
  refuse_lfs_pointer(source.weight_files.back());
}

}  // namespace

std::vector<std::string> ModelFolder::list() {
  std::vector<std::string> names;
  for (const std::filesystem::path part : {"", named_templates_folder}) {
    std::error_code absent;
    for (const auto& entry : std::filesystem::directory_iterator(path_ / part, absent)) {
      names.push_back(part / entry.path().filename());
    }
  }
  return names;
}

ModelSource read_model(const std::string& name, ModelFolder& folder, WeightAccess weights) {
  ModelSource source{.name = name};
  for (const char* file : small_files) {
    if (folder.offers(file)) source.files[file] = read_file(folder.fetch(file));
  }
  gather_templates(folder, source.files);
  if (folder.offers(single_file) || folder.offers(shard_index)) {
    if (folder.holds(adapter_config_file)) {
      throw InputError(name + ": holds both a whole model and an adapter; move one of them to another folder");
    }
  } else if (folder.offers(adapter_config_file)) {
    add_adapter(source, folder);
    if (weights != WeightAccess::none) source.companions = read_companions(folder, source.files);
    return source;
  }
  if (weights == WeightAccess::none) return source;
  if (!source.files.contains("config.json")) {
    throw InputError(name + ": has no config.json; name the folder that save_pretrained wrote a whole model to");
  }

  const std::set<std::string> names = weight_file_names(name, folder, take_weights_name(source, folder));
  const bool all_here = std::ranges::all_of(names, [&](const std::string& file) { return folder.holds(file); });
  if (weights == WeightAccess::if_present && !all_here) return source;
  for (const std::string& file : names) {
    source.weight_files.push_back(folder.fetch(file));
    refuse_lfs_pointer(source.weight_files.back());
  }
  source.companions = read_companions(folder, source.files);
  return source;
}

}  // namespace troupe
