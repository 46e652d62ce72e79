#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "engines/data/prompt_format.h"
#include "pipelines/config/key_table.h"
#include "pipelines/config/paths.h"
#include "pipelines/config/sources.h"
#include "pipelines/config/yaml_json.h"

namespace troupe {
namespace {

using namespace field;  // NOLINT(google-build-using-namespace): the table reads best without the prefix.
using Json = nlohmann::ordered_json;
using Kind = YamlValue::Kind;

DataSource read_source(const Entry& entry) {
  DataSource source;
  for (const YamlValue& part : entry.value.kind == Kind::list ? entry.value.items : std::vector{entry.value}) {
    if (part.kind != Kind::scalar) throw InputError("give a path or a list of paths");
    source.push_back(resolve_data_source(part.text, entry.folder));
  }
  if (source.empty()) throw InputError("got an empty list; give at least one path");
  return source;
}

std::string write_source(const DataSource& source) {
  Names parts;
  for (const std::string& part : source) parts.push_back(yaml_string(escape_variables(part)));
  if (parts.size() <= 1) return parts.empty() ? yaml_string("") : parts.front();
  return fmt::format("[{}]", fmt::join(parts, ", "));
}

Field named_sources(DataSources& target) {
  const auto read = [&target](const Entry& entry) {
    if (entry.value.kind == Kind::null || entry.value.kind == Kind::map) return;
    const std::string name = name_within(entry.key);
    if (name == "reward" || name == "episode" || name.find('/') != std::string::npos) {
      throw InputError("its metrics could be taken for others; give a name without /, and not reward or episode");
    }
    target[name] = read_source(entry);
  };
  const auto write = [&target] {
    if (target.empty()) return std::string("null");
    if (target.contains("")) return write_source(target.at(""));
    Names members;
    for (const auto& [name, source] : target) members.push_back(yaml_string(name) + ": " + write_source(source));
    return fmt::format("{{{}}}", fmt::join(members, ", "));
  };
  return {.accepts = "a path, a list of paths, a map of those by name, or null",
          .read = read,
          .write = write,
          .takes_names = true};
}

Field template_arguments(std::string& target) {
  const auto read = [&target](const Entry& entry) {
    const std::string name = name_within(entry.key);
    if (name.empty() && (entry.value.kind == Kind::null || entry.value.kind == Kind::map)) return;
    if (name.empty()) throw InputError("give a map, as in {enable_thinking: false}");
    if (name == "messages" || name == "add_generation_prompt") throw InputError("is Troupe's to set; remove it");
    Json all = Json::parse(target);
    Json* place = &all;
    for (std::size_t begin = 0, end = 0; begin <= name.size(); begin = end + 1) {
      end = std::min(name.find('.', begin), name.size());
      if (!place->is_object()) *place = Json::object();
      place = &(*place)[name.substr(begin, end - begin)];
    }
    *place = yaml_to_json(entry.value);
    target = all.dump();
  };
  return {
      .accepts = "a map of values by name", .read = read, .write = [&target] { return target; }, .takes_names = true};
}

Field prompt_template(std::string& target) {
  Field field = text(target);
  field.read = [&target, read = field.read](const Entry& entry) {
    read(entry);
    check_prompt_template(target);
  };
  return field;
}

}  // namespace

Field data_source_field(DataSource& target) {
  return {.accepts = "a path or a list of paths",
          .read = [&target](const Entry& entry) { target = read_source(entry); },
          .write = [&target] { return write_source(target); }};
}

void add_row_keys(KeyTable& table, DataSettings& data) {
  table.add("prompt_key", text(data.prompt_key), "The field with text or chat messages; dots reach nested fields.");
  table.add("label_key", text(data.label_key), "The field with the right answer.");
  table.add("messages_key", text(data.messages_key), "For sft: the field with a whole chat.");
  table.add("completion_key", text(data.completion_key), "For sft: the field with what follows the prompt.");
  table.add("chosen_key", text(data.chosen_key),
            "For dpo and reward_model: the field with the better response, or with its whole chat.");
  table.add("rejected_key", text(data.rejected_key), "The same for the worse one.");
  table.add("tools_key", text(data.tools_key),
            "The field, if a row has it, with tools' schemas for the chat template.");
  table.add("prompt_template", or_else("null", data.prompt_template, prompt_template),
            "Makes the prompt from the row's fields, as in \"Solve: {{ question }}\".");
  table.add("chat_template", flag(data.chat_template),
            "Renders prompts with the model's chat template, if it has one.");
  table.add("chat_template_kwargs", template_arguments(data.chat_template_kwargs),
            "Variables for the chat template, such as enable_thinking.");
  table.add("system_prompt", or_else("null", data.system_prompt, text),
            "Goes before each prompt that has no system message.");
  table.add("bad_rows", choice(data.bad_rows, {{"error", BadRows::error}, {"skip", BadRows::skip}}),
            "Whether a bad row stops the run before step 1, or is counted and left out.");
}

void add_data_keys(KeyTable& table, Config& config) {
  table.section("data");
  table.add(
      "train", train_sources_field(config.train_data),
      "JSON Lines, JSON, CSV, TSV or Parquet files or globs, hf://datasets/..., or builtin:NAME. A named source has a "
      "path, and may have its own weight, reward, and keys of this section.");
  table.add("eval", named_sources(config.eval_data), "Held-out rows, in the same forms, or builtin:NAME:eval.");
  add_row_keys(table, config.data);
  table.add("shuffle", flag(config.rl.shuffle), "A new order each epoch.");
}

std::optional<std::string> why_row_key_unused(const std::string& key, const DataSettings& data) {
  const DataSettings usual;
  const bool feeds_template = (key == "data.system_prompt" && data.system_prompt) ||
                              (key == "data.tools_key" && data.tools_key != usual.tools_key) ||
                              (key == "data.chat_template_kwargs" && data.chat_template_kwargs != "{}");
  if (feeds_template && !data.chat_template) return "data.chat_template is false";
  if (key == "data.prompt_key" && data.prompt_key != usual.prompt_key && data.prompt_template) {
    return "data.prompt_template makes the prompt";
  }
  return std::nullopt;
}

std::optional<std::string> why_data_key_unused(const std::string& key, const Config& config) {
  for (const auto& [name, source] : config.train_data) {
    const bool inherits = !source.given.contains(key.substr(key.find('.') + 1));
    if (inherits && !why_row_key_unused(key, data_settings_of(config, name))) return std::nullopt;
  }
  return why_row_key_unused(key, config.data);
}

}  // namespace troupe
