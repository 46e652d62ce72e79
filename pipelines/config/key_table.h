#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "pipelines/config/keys.h"

namespace troupe {
namespace field {
inline constexpr Range non_negative{};
inline constexpr Range positive{.excludes_low = true};
inline constexpr Range unit{.high = 1.0};
inline constexpr std::int64_t max_count = 1 << 20;
}  // namespace field

class KeyTable {
 public:
  void section(const std::string& name) { prefix_ = name + "."; }
  void add(const std::string& name, Field field, const char* help) {
    keys_.push_back({prefix_ + name, std::move(field), help});
  }
  std::vector<Key> take() { return std::move(keys_); }

 private:
  std::string prefix_;
  std::vector<Key> keys_;
};

/// Sections that have a source file of their own, which also holds their part of the rules in rules.h.

void add_data_keys(KeyTable& table, Config& config);
/// The keys that say how a row becomes a prompt or an example.
void add_row_keys(KeyTable& table, DataSettings& data);
Field data_source_field(DataSource& target);
std::optional<std::string> why_row_key_unused(const std::string& key, const DataSettings& data);
std::optional<std::string> why_data_key_unused(const std::string& key, const Config& config);

Field train_sources_field(std::map<std::string, TrainSource>& sources);
/// Gives a short form its full key: data.train.NAME is data.train.NAME.path, and NAME.reward is NAME.reward.kind.
void spell_out_source_key(Entry& entry);
void check_train_sources(const Config& config, Diagnostics& diagnostics);

void add_teacher_keys(KeyTable& table, Config& config);
void derive_distillation(Config& config);
void check_teacher_keys(const Config& config, Diagnostics& diagnostics);
std::optional<std::string> why_unused_in_distillation(const std::string& key, const Config& config);

void add_correction_keys(KeyTable& table, Config& config);
/// Chooses the policy's loss, and whether scores are centred.
void derive_correction(Config& config);
void check_correction_keys(const Config& config, Diagnostics& diagnostics);
std::optional<std::string> why_correction_key_unused(const std::string& key, const Config& config);

/// A number, `abstain` or null, for a reward or an environment.
Field failure_reward_field(std::optional<double>& reward, bool& abstains);

void add_reward_keys(KeyTable& table, Config& config);
/// `kind`, and the keys that some kind reads.
void add_one_reward(KeyTable& table, RewardSettings& reward);
/// The key that this kind cannot do without, if it has one.
std::optional<std::string> required_reward_key(const std::string& kind);
/// `key` is without its section.
std::optional<std::string> why_unread(const std::string& key, const std::string& kind);
void check_reward_keys(const Config& config, Diagnostics& diagnostics);
std::optional<std::string> why_reward_key_unused(const std::string& key, const Config& config);

void add_environment_keys(KeyTable& table, Config& config);
void derive_agent_defaults(Config& config);
void check_environment_keys(const Config& config, Diagnostics& diagnostics);
std::optional<std::string> why_environment_key_unused(const std::string& key, const Config& config);

void add_generator_layout(KeyTable& table, GeneratorConfig& generator);
/// Its ranks, and then what only a model that trains has.
void add_rank_layout(KeyTable& table, TrainerConfig& trainer);
void add_trainer_layout(KeyTable& table, TrainerConfig& trainer);
void derive_shares_device(Config& config);
void check_layout_keys(const Config& config, Diagnostics& diagnostics);
std::optional<std::string> why_layout_key_unused(const std::string& key, const Config& config);
/// "pipeline" for policy.pipeline_parallel, and so on for the kinds that Troupe does not have.
std::optional<std::string> missing_parallelism(const std::string& key);

void add_supervised_keys(KeyTable& table, Config& config);
std::optional<std::string> why_unused_in_kind_of_run(const std::string& key, const Config& config);

void add_cluster_keys(KeyTable& table, ClusterConfig& cluster);
void check_cluster_keys(const Config& config, Diagnostics& diagnostics);
std::optional<std::string> why_cluster_key_unused(const std::string& key, const Config& config);

}  // namespace troupe
