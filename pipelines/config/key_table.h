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
std::optional<std::string> why_data_key_unused(const std::string& key, const Config& config);

/// A number, `abstain` or null, for a reward or an environment.
Field failure_reward_field(std::optional<double>& reward, bool& abstains);

void add_reward_keys(KeyTable& table, Config& config);
void check_reward_keys(const Config& config, Diagnostics& diagnostics);
std::optional<std::string> why_reward_key_unused(const std::string& key, const Config& config);

void add_environment_keys(KeyTable& table, Config& config);
void derive_agent_defaults(Config& config);
void check_environment_keys(const Config& config, Diagnostics& diagnostics);
std::optional<std::string> why_environment_key_unused(const std::string& key, const Config& config);

void add_generator_layout(KeyTable& table, GeneratorConfig& generator);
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
