#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "engines/data/load_prompts.h"
#include "engines/inference/inference_engine.h"
#include "engines/rewards/reward.h"
#include "engines/weights/lora_settings.h"
#include "engines/weights/model_io.h"
#include "pipelines/config/cluster_config.h"
#include "pipelines/config/diagnostics.h"
#include "pipelines/config/rl_settings.h"

namespace troupe {

enum class RunKind : std::uint8_t { rl, sft, serve, dpo, reward_model, distill };

/// As `run.kind` spells it.
std::string kind_name(RunKind kind);

constexpr bool trains_on_pairs(RunKind kind) {
  return kind == RunKind::dpo || kind == RunKind::reward_model;
}

/// Such a run learns from responses that it samples.
constexpr bool has_rollouts(RunKind kind) {
  return kind == RunKind::rl || kind == RunKind::distill;
}

/// Such a run learns from its data alone, with no generator, reward or critic.
constexpr bool is_supervised(RunKind kind) {
  return kind == RunKind::sft || trains_on_pairs(kind);
}

enum class LogSamples : std::uint8_t { text, tokens, none };

/// By name. A lone source has the empty name.
using DataSources = std::map<std::string, DataSource>;

/// One of `data.train`'s sources.
struct TrainSource {
  DataSource path;
  double weight = 1.0;
  DataSettings data;  ///< Only the members that `given` names count; see `data_settings_of`.
  RewardSettings reward;
  std::set<std::string> given;  ///< Its keys that the config sets, such as `prompt_key` and `reward.kind`.

  [[nodiscard]] bool has_reward() const;
};

inline constexpr double bytes_per_gib = 1 << 30;

/// A size that may be `auto`. It then starts as a CPU's, and the run's plan changes it to fit the memory.
struct AutoSize {
  std::int64_t value = 0;
  bool is_auto = true;
};

struct GeneratorConfig {
  std::string engine = "paged";
  std::optional<double> kv_cache_gb;
  AutoSize max_batch{64};
  AutoSize prefill_tokens{512};
  bool prefix_cache = true;
  KvOnUpdate kv_on_update = KvOnUpdate::keep;
  Quantization quantization = Quantization::none;
  std::int64_t workers = 1;
  std::int64_t tensor_parallel = 1;  ///< Devices of each worker.
  Options options;

  /// 0 leaves the budget to the engine.
  [[nodiscard]] std::int64_t kv_cache_bytes() const;
};

inline constexpr const char* replicated_engine = "replicated";
inline constexpr const char* sharded_engine = "sharded";

struct TrainerConfig {
  std::string engine = replicated_engine;
  bool chooses_engine = true;  ///< From the memory estimate, when the run is planned.
  AutoSize micro_batch_tokens{2048};
  bool recompute_activations = false;
  std::int64_t workers = 1;
  std::int64_t tensor_parallel = 1;
  Offload offload = Offload::none;
  double balance_coef = 0.0;
  Options options;

  /// An engine that a user registered reads `options`, and may need less memory than the estimate.
  [[nodiscard]] bool is_built_in() const { return engine == replicated_engine || engine == sharded_engine; }
};

/// The section of a supervised run, which has its kind's name.
struct SupervisedConfig {
  std::int64_t batch_size = 8;
  std::int64_t epochs = 1;
  std::optional<std::int64_t> max_tokens;
};

struct ServeConfig {
  std::string host = "127.0.0.1";
  std::int64_t port = 8000;
  std::optional<std::string> api_key_file;
  std::optional<std::string> model_name;
  std::vector<std::string> base_models;
  std::map<std::string, std::string> spellings;  ///< How the config spells each base model, by its resolved path.
  std::int64_t max_body_mb = 64;
  std::int64_t max_pending = 4096;
  std::int64_t max_models = 8;
  std::int64_t max_samplers = 4;
  double sampler_disk_gb = 16;
  double recorded_gb = 2;
  std::int64_t max_idle_steps = 1000;
  double session_timeout_seconds = 600;
};

/// Everything that a config file can say. The keys are in keys.cpp and *_keys.cpp.
struct Config {
  std::string run_dir;
  RunKind kind = RunKind::rl;
  std::optional<int> threads;
  std::optional<DeviceKind> device;  ///< Left out, each process chooses for its own host.
  std::optional<ComputeType> dtype;
  Placement placement;  ///< `device` and `dtype`, resolved for this process.
  LogSamples log_samples = LogSamples::text;
  std::string model_path;
  bool with_optimizer = false;         ///< `model_path` is a checkpoint, whose optimiser state the run starts from too.
  std::optional<std::int64_t> epochs;  ///< Of rollouts. The plan turns them into `rl.steps`.
  LoraSettings lora;
  StorageType export_dtype = StorageType::fp32;
  std::map<std::string, TrainSource> train_data;  ///< By name. A lone source has the empty name.
  DataSources eval_data;
  DataSettings data;
  RewardSettings reward;
  std::int64_t reward_workers = 1;
  GeneratorConfig generator;
  TrainerConfig policy;
  TrainerConfig critic;
  TrainerConfig teacher;
  std::optional<std::string> teacher_path;
  DistillSettings distill;
  std::optional<std::string> loss;  ///< Left out, `rl.algorithm.loss.name` follows from the other settings.
  std::optional<bool> centers;      ///< This and the next decide `rl.algorithm.centred_tokens`.
  std::int32_t center_tokens = 8;
  std::optional<std::string> critic_path;
  std::optional<std::string> reference_path;
  RlSettings rl;
  SupervisedConfig sft;
  SupervisedConfig dpo;
  SupervisedConfig reward_model;
  double dpo_beta = 0.1;
  ServeConfig serve;
  std::int64_t checkpoints_kept = 2;
  std::string best_metric = "auto";  ///< Empty keeps no best checkpoint.
  std::optional<std::int32_t> eval_max_new_tokens;
  bool tensorboard = true;
  bool wandb = false;
  ClusterConfig cluster;

  std::string file;
  std::map<std::string, std::string> places;  ///< Where the user gave each key: a file and line, or the command line.
  std::set<std::string> overridden;           ///< Keys that the command line has set, in this launch or an earlier one.
  /// The commit that each hub name is pinned to in this run, as NAME@COMMIT.
  std::map<std::string, std::string> pins;

  /// Where the user gave `key`, or else the config file.
  [[nodiscard]] const std::string& place(const std::string& key) const;

  [[nodiscard]] bool has_critic() const;
  /// Whether it has a reward worker.
  [[nodiscard]] bool has_reward() const;
  [[nodiscard]] bool has_reference() const { return kind == RunKind::dpo || rl.algorithm.kl.coef > 0.0; }

  /// That of the model which the policy's trainer holds.
  [[nodiscard]] Head head() const { return kind == RunKind::reward_model ? Head::value : Head::policy; }

  [[nodiscard]] const SupervisedConfig& supervised() const {
    return kind == RunKind::dpo ? dpo : kind == RunKind::reward_model ? reward_model : sft;
  }

  /// The metric that decides which checkpoint is the best; empty if none does.
  [[nodiscard]] std::string best_by() const;
};

/// The same config with each AutoSize at its present value.
Config with_sizes_fixed(Config config);

/// An evaluation needs no run folder or training data, and is not held to the rules of training.
enum class Purpose : std::uint8_t { train, evaluate };

/// A refused key keeps its default, so that the caller can go on to find the mistakes in the model and the data.
/// Only a file that cannot be read or parsed throws InputError.
Config read_config(const std::filesystem::path& file, const std::vector<std::string>& overrides, Purpose purpose,
                   Diagnostics& diagnostics);

struct Entry;

/// The same, from entries that have been read. Later ones replace earlier ones.
Config config_from_entries(const std::filesystem::path& file, std::vector<Entry> entries, Purpose purpose,
                           Diagnostics& diagnostics);

}  // namespace troupe
