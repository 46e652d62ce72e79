#include <spdlog/fmt/fmt.h>
#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <string_view>

#include "pipelines/config/key_table.h"
#include "pipelines/config/sources.h"
#include "pipelines/config/spelling.h"

namespace troupe {
namespace {

constexpr std::string_view named_source_prefix = "data.train.";

std::vector<Key> source_keys(TrainSource& source) {
  KeyTable table;
  table.add("path", data_source_field(source.path), "");
  table.add("weight", field::number(source.weight, {.low = 1e-9, .high = 1e9}), "");
  add_row_keys(table, source.data);
  table.section("reward");
  add_one_reward(table, source.reward);
  return table.take();
}

void read_source_key(TrainSource& source, const std::string& name, Entry entry) {
  if (name == "reward") return;  // Only a null is left unspelt.
  const std::vector<Key> keys = source_keys(source);
  const auto key = std::ranges::find_if(keys, [&](const Key& known) { return is_within(name, known.name); });
  if (key == keys.end()) {
    field::Names known(keys.size());
    std::ranges::transform(keys, known.begin(), &Key::name);
    throw InputError(
        "unknown key; give " +
        nearest_name(name, known).value_or("path, weight, reward or a key of data, under a name without a dot"));
  }
  if (name != key->name && !key->field.takes_names) throw InputError("got a map; give " + key->field.accepts);
  // A field finds its own members after a section and a key.
  entry.key = is_within(name, "reward") ? name : "data." + name;
  key->field.read(entry);
  source.given.insert(key->name);
}

void read_train_source(std::map<std::string, TrainSource>& sources, const Entry& entry) {
  if (!entry.key.starts_with(named_source_prefix)) {
    DataSource path;
    data_source_field(path).read(entry);
    sources[""].path = std::move(path);
    return;
  }
  const std::size_t dot = entry.key.find('.', named_source_prefix.size());
  const std::string name = entry.key.substr(named_source_prefix.size(), dot - named_source_prefix.size());
  if (name.empty() || name.find_first_of("/:") != std::string::npos)
    throw InputError("give the source a name without / or :");
  if (name == "path" || name == "weight" || name == "reward") {
    throw InputError("is a key of a source; name the source first, as in train: {math: {path: math.jsonl}}");
  }
  if (dot != std::string::npos) read_source_key(sources[name], entry.key.substr(dot + 1), entry);
}

std::string write_train_sources(std::map<std::string, TrainSource>& sources) {
  if (sources.empty()) return yaml_string("");
  if (sources.contains("")) return data_source_field(sources.at("").path).write();
  field::Names written;
  for (auto& [name, source] : sources) {
    field::Names members;
    for (const Key& key : source_keys(source)) {
      const bool is_implied = key.name == "reward.folder" && !source.reward.folder.empty();
      if (source.given.contains(key.name) || is_implied) members.push_back(key.name + ": " + key.field.write());
    }
    written.push_back(fmt::format("{}: {{{}}}", yaml_string(name), fmt::join(members, ", ")));
  }
  return fmt::format("{{{}}}", fmt::join(written, ", "));
}

/// `key` is one that the source sets.
std::optional<std::string> why_source_cannot_set(const std::string& key, const std::string& source,
                                                 const Config& config) {
  const bool of_reward = is_within(key, "reward");
  if (key == "weight" && is_supervised(config.kind)) return "a supervised run takes each row once an epoch";
  if (auto why = why_unused_in_kind_of_run(of_reward ? key : "data." + key, config)) return why;
  const EnvironmentSettings& environment = config.rl.environment;
  if (of_reward && !environment.uses_reward()) return "the environment gives the rewards; see environment.use_reward";
  if (of_reward) return why_unread(key.substr(key.find('.') + 1), reward_of(config, source).kind);
  if (environment.is_on() && (key.starts_with("chat_template") || key == "tools_key")) {
    return "an environment renders every source's turns by the keys of data";
  }
  return why_row_key_unused("data." + key, data_settings_of(config, source));
}

}  // namespace

Field train_sources_field(std::map<std::string, TrainSource>& sources) {
  return {.accepts = "a path, a list of paths, or a map of sources by name",
          .read = [&sources](const Entry& entry) { read_train_source(sources, entry); },
          .write = [&sources] { return write_train_sources(sources); },
          .takes_names = true};
}

void spell_out_source_key(Entry& entry) {
  if (!entry.key.starts_with(named_source_prefix)) return;
  const std::size_t dot = entry.key.find('.', named_source_prefix.size());
  // A null stays where it is, and so removes the source or the reward that an earlier file gave.
  if (entry.value.kind == YamlValue::Kind::null) return;
  if (dot == std::string::npos) entry.key += ".path";
  if (dot != std::string::npos && entry.key.substr(dot) == ".reward") entry.key += ".kind";
}

void check_train_sources(const Config& config, Diagnostics& diagnostics) {
  if (!config.places.contains("data.train") || diagnostics.refused("data.train") || config.train_data.contains(""))
    return;
  const std::string& place = config.place("data.train");
  const bool needs_rewards =
      has_rollouts(config.kind) && config.rl.environment.uses_reward() && config.rl.unrewarded_sources.empty();
  for (const std::string& name :
       needs_rewards && !uses_default_reward(config) ? sources_without_reward(config) : std::set<std::string>()) {
    const bool trains = config.train_data.contains(name);
    const std::string key = source_key(trains ? "data.train" : "data.eval", name);
    diagnostics.refuse(
        config.place(key), key,
        fmt::format("has no reward, though another source has its own; give {}, or reward.kind for all that have none",
                    trains ? "it one" : "it a training source's name"));
  }
  if (config.train_data.empty()) diagnostics.refuse(place, "data.train", "has no source; give one");
  for (const auto& [name, source] : config.train_data) {
    const std::string prefix = source_key("data.train", name) + ".";
    if (source.path.empty()) diagnostics.refuse(place, prefix + "path", "is required; add it");
    const std::optional<std::string> required = required_reward_key(source.reward.kind);
    if (required && !source.given.contains("reward." + *required)) {
      diagnostics.refuse(place, prefix + "reward." + *required,
                         "is required by kind: " + source.reward.kind + "; add it");
    }
    for (const std::string& key : source.given) {
      if (const auto why = why_source_cannot_set(key, name, config)) {
        diagnostics.refuse(place, prefix + key, "would have no effect: " + *why);
      }
    }
  }
}

}  // namespace troupe
