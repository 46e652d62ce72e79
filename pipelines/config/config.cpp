#include "pipelines/config/config.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>

#include "pipelines/config/config_secrets.h"
#include "pipelines/config/entries.h"
#include "pipelines/config/key_table.h"
#include "pipelines/config/keys.h"
#include "pipelines/config/rules.h"
#include "pipelines/config/serve_keys.h"
#include "pipelines/config/spelling.h"

namespace troupe {
namespace {

using Kind = YamlValue::Kind;

/// The entries for `key` that no later one replaces. A value replaces a map's members, and they replace a value.
std::vector<const Entry*> standing_entries(const Key& key, const std::vector<Entry>& entries) {
  std::vector<const Entry*> standing;
  for (const Entry& entry : entries) {
    if (!is_within(entry.key, key.name)) continue;
    std::erase_if(standing, [&](const Entry* earlier) {
      return is_within(earlier->key, entry.key) || is_within(entry.key, earlier->key);
    });
    standing.push_back(&entry);
  }
  return standing;
}

void read_entry(const Key& key, const Entry& entry, Diagnostics& diagnostics) {
  if (entry.key != key.name && !key.field.takes_names) {
    diagnostics.refuse(entry.place, key.name,
                       "got a map; give " + key.field.accepts + ", in quotes if it holds a colon");
    return;
  }
  try {
    key.field.read(entry);
  } catch (const InputError& error) {
    diagnostics.refuse(entry.place, entry.key, error.what());
  }
}

/// For an entry that belongs to no key.
void refuse_stray(const Entry& entry, const std::vector<std::string>& names, Diagnostics& diagnostics) {
  const auto member = std::ranges::find_if(names, [&](const std::string& name) { return is_within(name, entry.key); });
  if (member != names.end()) {
    if (entry.value.kind == Kind::null || entry.value.kind == Kind::map) return;
    diagnostics.refuse(entry.place, entry.key, "is a section, not a value; set its keys, such as " + *member);
  } else if (const auto kind = missing_parallelism(entry.key)) {
    if (entry.value.text == "1") return;
    diagnostics.refuse(entry.place, entry.key,
                       *kind +
                           " parallelism is not supported in this version; remove the key, and split the model with "
                           "tensor_parallel or the sharded engine");
  } else if (entry.key == "extends") {
    diagnostics.refuse(entry.place, entry.key, "belongs in a config file; move it there");
  } else {
    diagnostics.refuse(entry.place, entry.key, "unknown key; " + suggest_key(entry.key, names));
  }
}

void read_keys(const std::vector<Key>& keys, const std::vector<Entry>& entries, Config& config,
               Diagnostics& diagnostics) {
  std::vector<std::string> names(keys.size());
  std::ranges::transform(keys, names.begin(), &Key::name);
  for (const Entry& entry : entries) {
    const auto key = std::ranges::find_if(keys, [&](const Key& known) { return is_within(entry.key, known.name); });
    if (key == keys.end()) {
      refuse_stray(entry, names, diagnostics);
    } else if (const auto standing = standing_entries(*key, entries); std::ranges::count(standing, &entry) > 0) {
      config.places[key->name] = entry.place;
      read_entry(*key, entry, diagnostics);
    }
  }
}

/// `run.steps` and `run.epochs` say the same thing, so the later one replaces the other.
void choose_steps_or_epochs(const std::vector<Entry>& entries, Config& config, Diagnostics& diagnostics) {
  if (!has_rollouts(config.kind) || !config.epochs || !config.places.contains("run.steps")) return;
  const auto is_either = [](const Entry& entry) { return entry.key == "run.steps" || entry.key == "run.epochs"; };
  const Entry& later = *std::ranges::find_if(entries | std::views::reverse, is_either);
  const std::string earlier = later.key == "run.steps" ? "run.epochs" : "run.steps";
  const auto file_of = [](const std::string& place) { return place.substr(0, place.rfind(':')); };
  if (file_of(config.place(earlier)) == file_of(later.place)) {
    diagnostics.warn(config.place(earlier), earlier, "has no effect: " + later.key + " is given after it");
  }
  config.places.erase(earlier);
  if (earlier == "run.epochs") config.epochs.reset();
}

}  // namespace

std::string kind_name(RunKind kind) {
  constexpr std::array names{"rl", "sft", "serve", "dpo", "reward_model", "distill"};
  return names.at(static_cast<std::size_t>(kind));
}

std::int64_t GeneratorConfig::kv_cache_bytes() const {
  return static_cast<std::int64_t>(std::ceil(kv_cache_gb.value_or(0.0) * bytes_per_gib));
}

const std::string& Config::place(const std::string& key) const {
  // A source's own keys are all members of one.
  const auto found = std::ranges::find_if(places, [&](const auto& given) { return is_within(key, given.first); });
  return found == places.end() ? file : found->second;
}

bool Config::has_critic() const {
  if (kind == RunKind::serve) return critic_path || places.contains("critic.workers");
  return advantage_estimators().make(rl.algorithm.advantage.name, rl.algorithm.advantage)->needs_values();
}

bool TrainSource::has_reward() const {
  return std::ranges::any_of(given, [](const std::string& key) { return is_within(key, "reward"); });
}

bool Config::has_reward() const {
  if (kind != RunKind::distill) return kind == RunKind::rl;
  return places.contains("reward.kind") || rl.environment.is_on() ||
         std::ranges::any_of(train_data | std::views::values, &TrainSource::has_reward);
}

std::string Config::best_by() const {
  if (eval_data.empty()) return "";
  if (best_metric != "auto") return best_metric;
  if (is_supervised(kind)) return "eval/loss";
  return has_reward() ? "eval/reward" : "eval/kl";
}

Config read_config(const std::filesystem::path& file, const std::vector<std::string>& overrides, Purpose purpose,
                   Diagnostics& diagnostics) {
  return config_from_entries(file, read_entries(file, overrides, diagnostics), purpose, diagnostics);
}

Config config_from_entries(const std::filesystem::path& file, std::vector<Entry> entries, Purpose purpose,
                           Diagnostics& diagnostics) {
  Config config{.file = file};
  const std::vector<Key> keys = bind_keys(config);
  for (Entry& entry : entries) {
    if (entry.key == "reward" && entry.value.kind == Kind::list) entry.key = "reward.kind";
    spell_out_source_key(entry);
    if (entry.place == command_line_place) config.overridden.insert(entry.key);
  }
  read_keys(keys, entries, config, diagnostics);
  choose_steps_or_epochs(entries, config, diagnostics);
  register_config_secrets(config);
  const bool serves = config.kind == RunKind::serve;
  const bool has_serve_keys =
      std::ranges::any_of(entries, [](const Entry& entry) { return is_within(entry.key, "serve"); });
  for (const Key& key : keys) {
    if (serves && key.name == "data.train") continue;
    if (is_required(key.name, purpose) && !config.places.contains(key.name) && !diagnostics.refused(key.name)) {
      const char* const or_serve =
          key.name == "data.train" && has_serve_keys ? "; a server needs run.kind: serve instead" : "";
      diagnostics.refuse(config.file, key.name,
                         "is required; add it to the file, or pass " + key.name + "=PATH" + or_serve);
    }
  }
  if (serves) derive_server(config, entries);
  derive_settings(config);
  if (serves) check_serve_keys(config, diagnostics);
  check_combinations(config, purpose, diagnostics);

  // After a mistake, a key may only seem unused because another has kept its default.
  if (!diagnostics.mistakes().empty()) return config;
  for (const auto& [key, place] : config.places) {
    if (const auto why = why_unused(key, config)) diagnostics.warn(place, key, "has no effect: " + *why);
  }
  return config;
}

}  // namespace troupe
