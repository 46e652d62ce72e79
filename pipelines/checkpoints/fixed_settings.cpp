#include "pipelines/checkpoints/fixed_settings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <set>

#include "engines/model/architecture.h"
#include "engines/model/families/families.h"
#include "engines/text/text_codec.h"
#include "engines/weights/adapter_config.h"
#include "pipelines/checkpoints/checksum.h"
#include "pipelines/checkpoints/script_checksums.h"
#include "pipelines/checkpoints/weights_checksum.h"
#include "pipelines/config/key_table.h"
#include "pipelines/config/keys.h"
#include "pipelines/config/rules.h"
#include "pipelines/config/sources.h"

namespace troupe {
namespace {

using Json = nlohmann::json;

constexpr const char* all_weights = ": weights, whole";
constexpr const char* sampled_weights = ": weights";  ///< Some checkpoints have only these.
constexpr const char* data_contents = "data.train: contents";
constexpr const char* data_columns = "data.train: columns";
constexpr const char* data_skipped = "data.train: skipped rows";
constexpr const char* eval_conditions = "eval: conditions";
constexpr const char* scripts = ": scripts";
constexpr const char* reference_weights = "algorithm.kl.model: weights";
constexpr const char* has_critic = "algorithm.advantage: a critic";
constexpr const char* max_staleness = "rollout.max_staleness";

std::string fingerprint(const Checksum& sum) {
  return "fingerprint " + sum.text().substr(0, 16);
}

std::string render(const Json& value, int indent = -1) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

void add_architecture(Json& settings, const std::string& key, const ModelSource& source) {
  settings[key + ": model_type"] = Json::parse(source.files.at("config.json")).at("model_type");
  for (const auto& [name, value] : read_architecture(source).fixed_settings()) {
    settings[fmt::format("{}: {}", key, name)] = std::visit([](const auto& held) { return Json(held); }, value);
  }
}

void add_weights(Json& settings, const std::string& key, const ModelSource& source) {
  settings[key + all_weights] = weights_checksum(source);
  settings[key + sampled_weights] = sampled_weights_checksum(source);
}

void add_lora(Json& settings, const RunPlan& plan) {
  const LoraSettings& lora = plan.config.lora;
  settings["model.lora.rank"] = lora.rank;
  if (lora.rank == 0) return;
  const ModelLayout model(read_architecture(plan.policy.source), plan.config.head());
  const auto adapter = plan_adapter(plan.policy.source, model, lora);
  settings["model.lora.alpha"] = adapter->alpha;
  settings["model.lora.targets"] = targets_for(model, adapter->projections);
  if (plan.critic) add_weights(settings, "critic.path", plan.critic->source);
}

std::string describe_tokens(const TextCodec& text) {
  Checksum sum;
  for (Token token = 0; std::cmp_less(token, text.vocabulary_size()); ++token) sum.add_field(text.token_bytes(token));
  return fmt::format("{} tokens, {}", text.vocabulary_size(), fingerprint(sum));
}

std::string describe_template(const ModelSource& source) {
  Checksum sum;
  if (const auto file = source.files.find("chat_template.jinja"); file != source.files.end()) {
    sum.add(file->second);
  } else if (const auto config = source.files.find("tokenizer_config.json"); config != source.files.end()) {
    const Json fields = Json::parse(config->second, nullptr, /*allow_exceptions=*/false);
    const auto found = fields.find("chat_template");
    if (found != fields.end()) sum.add(found->is_string() ? found->get<std::string>() : render(*found));
  }
  return fingerprint(sum);
}

/// Whether the key can change a score, and not only how or where it is computed.
bool shapes_scores(const std::string& key) {
  static constexpr std::array running = {".workers", ".concurrency", ".timeout_seconds",
                                         ".retries", ".folder",      ".micro_batch_tokens",
                                         ".files",   ".token_env",   ".outage_seconds"};
  return (is_within(key, "reward") || is_within(key, "environment")) &&
         std::ranges::none_of(running, [&](const char* ending) { return key.ends_with(ending); });
}

/// Records the reward's and the environment's settings as fingerprints, since a command or an address may hold a
/// secret.
void add_scoring(Json& settings, Config config) {
  const auto fingerprint_of = [&](std::string value) {
    // A reward model is identified by its files, so a pinned hub name is recorded as the user gave it.
    for (const auto& [given, pinned] : config.pins) {
      if (const std::size_t at = value.find(pinned); at != std::string::npos) value.replace(at, pinned.size(), given);
    }
    Checksum sum;
    sum.add(value);
    return fingerprint(sum);
  };
  for (const Key& key : bind_keys(config)) {
    if (shapes_scores(key.name) && !why_unused(key.name, config))
      settings[key.name] = fingerprint_of(key.field.write());
  }
  for (auto& [name, source] : config.train_data) {
    KeyTable table;
    table.section("reward");
    add_one_reward(table, source.reward);
    std::string values;
    for (const Key& key : table.take()) {
      if (shapes_scores(key.name) && source.given.contains(key.name)) values += key.name + key.field.write();
    }
    if (!name.empty()) settings["reward: of " + name] = fingerprint_of(values);
  }
  const auto add_scripts = [&](const std::string& section, const FileChecksums& checksums) {
    if (!checksums.empty()) settings[section + scripts] = checksums;
  };
  if (config.has_reward() && config.rl.environment.uses_reward())
    add_scripts("reward", reward_checksums(whole_reward(config)));
  add_scripts("environment", environment_checksums(config.rl.environment));
}

void add_rl(Json& settings, const RunPlan& plan) {
  const Config& config = plan.config;
  const RolloutSettings& rollout = config.rl.rollout;
  settings["run.kind"] = kind_name(config.kind);
  settings["run.deterministic"] = config.rl.deterministic;
  settings["rollout.prompts_per_step"] = rollout.prompts_per_step;
  settings["rollout.samples_per_prompt"] = rollout.samples_per_prompt;
  settings["rollout.temperature"] = rollout.sampling.temperature;
  settings["rollout.top_k"] = rollout.sampling.top_k;
  settings["rollout.top_p"] = rollout.sampling.top_p;
  settings["rollout.ignore_eos"] = rollout.sampling.ignore_eos;
  settings["rollout.stop"] = rollout.sampling.stop;
  settings["rollout.filter_uniform"] = rollout.filter_uniform;
  settings[max_staleness] = rollout.max_staleness;
  add_scoring(settings, config);
  settings[has_critic] = plan.critic.has_value();
  if (plan.critic) add_architecture(settings, "critic.path", plan.critic->source);
  if (!plan.teacher) return;
  settings["teacher.path: weights"] = weights_checksum(plan.teacher->source);
  settings["teacher.top_k"] = config.distill.top_k;
  settings["run.kind: with a reward"] = config.has_reward();
}

/// Their names and weights decide the order of the rows. A lone source has neither.
void add_sources(Json& settings, const Config& config) {
  Json& sources = settings["data.train: sources"] = Json::object();
  for (const auto& [name, source] : config.train_data) {
    if (name.empty()) continue;
    sources[name] = {{"weight", source.weight}, {"chat_template", data_settings_of(config, name).chat_template}};
  }
}

std::string describe_evaluation(const RunPlan& plan) {
  const EvalSettings& eval = plan.config.rl.eval;
  Checksum sum;
  sum.add_field(fmt::format("{} {} {} {}", eval.samples, eval.max_new_tokens, eval.sampling.temperature,
                            eval.max_rows.value_or(0)));
  for (const auto& [key, data] : plan.data_summaries) {
    if (is_within(key, "data.eval")) sum.add_field(fmt::format("{} {} {}", key, data.checksum, data.columns_checksum));
  }
  return fingerprint(sum);
}

void add_supervised(Json& settings, const RunPlan& plan) {
  const std::string kind = kind_name(plan.config.kind);
  settings["run.kind"] = kind;
  settings[kind + ".batch_size"] = plan.config.supervised().batch_size;
}

/// The names that both have, with different values. A difference that another one implies is left out.
std::vector<std::string> differing_names(const Json& before, const Json& now) {
  const auto differs = [&](const std::string& name) {
    return before.contains(name) && now.contains(name) && before.at(name) != now.at(name);
  };
  std::vector<std::string> names;
  for (const auto& [name, old] : before.items()) {
    const std::string key = name.substr(0, name.find(": "));
    const bool is_implied = (name == key + sampled_weights && differs(key + all_weights)) ||
                            (name == data_columns && differs(data_contents));
    if (differs(name) && !is_implied) names.push_back(name);
  }
  return names;
}

std::string describe_changed_scripts(const Json& before, const Json& now) {
  std::set<std::string> files;
  for (const Json* side : {&before, &now}) {
    for (const auto& [file, checksum] : side->items()) {
      if (before.value(file, "") != now.value(file, "")) files.insert(file);
    }
  }
  return fmt::format("{}", fmt::join(files, ", "));
}

}  // namespace

bool may_have_changed(const std::string& section, const std::string& saved, const std::string& current) {
  const Json before = Json::parse(saved);
  const Json now = Json::parse(current);
  const auto is_in_section = [&](const std::string& name) {
    return is_within(name.substr(0, name.find(": ")), section);
  };
  // A checkpoint may name no scripts. Scoring again is cheap, but sampling again would discard its episodes.
  const bool is_unknown = section == "reward" && now.contains(section + scripts) && !before.contains(section + scripts);
  return is_unknown || std::ranges::any_of(differing_names(before, now), is_in_section);
}

bool evaluate_alike(const std::string& first, const std::string& second) {
  if (first == second) return true;
  return std::ranges::none_of(differing_names(Json::parse(first), Json::parse(second)), [](const std::string& name) {
    return name == eval_conditions || shapes_scores(name.substr(0, name.find(": ")));
  });
}

bool has_lost_rows(const std::string& saved, const std::string& current) {
  const Json before = Json::parse(saved);
  const Json now = Json::parse(current);
  const auto rows = [](const Json& settings) { return std::stoll(settings.at(data_contents).get<std::string>()); };
  return !before.contains(data_columns) && rows(now) < rows(before) &&
         rows(now) + now.at(data_skipped).get<std::int64_t>() >= rows(before);
}

std::string fixed_settings(const RunPlan& plan) {
  const Config& config = plan.config;
  Json settings;
  settings["run.seed"] = config.rl.seed;
  add_architecture(settings, "model.path", plan.policy.source);
  settings["model.path: tokenizer"] = describe_tokens(*plan.policy.text);
  if (config.data.chat_template) settings["model.path: chat template"] = describe_template(plan.policy.source);
  add_weights(settings, "model.path", plan.policy.source);
  add_lora(settings, plan);
  if (config.has_reference()) {
    settings[reference_weights] =
        plan.reference ? Json(weights_checksum(plan.reference->source)) : Json("model.path's");
  }
  const DataSummary data = plan.train_summary();
  settings[data_contents] = fmt::format("{} rows, fingerprint {:016x}", data.rows, data.checksum);
  settings[data_columns] = fmt::format("fingerprint {:016x}", data.columns_checksum);
  settings[data_skipped] = data.skipped;
  add_sources(settings, config);
  settings[eval_conditions] = describe_evaluation(plan);
  settings["data.chat_template"] = config.data.chat_template;
  settings["data.system_prompt"] = config.data.system_prompt ? Json(*config.data.system_prompt) : Json();
  settings["data.shuffle"] = config.rl.shuffle;
  (is_supervised(config.kind) ? add_supervised : add_rl)(settings, plan);
  return render(settings, 2) + "\n";
}

std::string check_fixed_settings(const std::string& saved, const std::string& current, const Config& config,
                                 Diagnostics& diagnostics) {
  const Json before = Json::parse(saved);
  Json now = Json::parse(current);
  for (const std::string& name : differing_names(before, now)) {
    const Json& old = before.at(name);
    const Json value = now.at(name);
    if ((name == max_staleness && value > old) || name == eval_conditions || name == data_skipped) continue;
    const std::size_t colon = name.find(": ");
    const std::string key = name.substr(0, colon);
    const std::string change =
        fmt::format("{}is {} but was {} in the checkpoint",
                    colon == std::string::npos ? "" : name.substr(colon + 2) + ": ", render(value), render(old));
    const bool is_starting_model = key == "model.path" && name.starts_with(key + sampled_weights);
    if (name == data_contents && has_lost_rows(saved, current)) {
      diagnostics.warn(config.place(key), key,
                       "has bad rows that the run's release trained on; the run goes on without them, in a new order");
    } else if (shapes_scores(key)) {
      diagnostics.warn(config.place(key), key,
                       fmt::format("has changed since the checkpoint{}, so the untrained groups are {} again",
                                   name.ends_with(scripts) ? " (" + describe_changed_scripts(old, value) + ")" : "",
                                   is_within(key, "reward") ? "scored" : "played"));
    } else if (!is_starting_model || config.lora.rank > 0) {
      diagnostics.refuse(config.place(key), key, change + "; change it back, or start a new run with another run.dir");
    } else if (config.has_reference() && !config.reference_path) {
      diagnostics.refuse(config.place(key), key,
                         change + "; the reference is the model that the run started from, so name that one");
    } else {
      diagnostics.warn(config.place(key), key,
                       "is not the model that the run started from; the checkpoint's weights are used");
      for (const std::string& weights : {key + all_weights, key + sampled_weights}) {
        now.erase(weights);
        if (before.contains(weights)) now[weights] = before.at(weights);
      }
    }
  }
  return render(now, 2) + "\n";
}

}  // namespace troupe
