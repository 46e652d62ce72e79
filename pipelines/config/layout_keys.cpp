#include <fmt/format.h>

#include "engines/training/training_engine.h"
#include "pipelines/config/key_table.h"
#include "pipelines/config/placement.h"

namespace troupe {
namespace {

using namespace field;  // NOLINT(google-build-using-namespace): the table reads best without the prefix.

Field training_engine(TrainerConfig& trainer) {
  const Field plain = name(trainer.engine, training_engines().names(), TrainerConfig().engine);
  return {.accepts = plain.accepts,
          .read =
              [plain, &trainer](const Entry& entry) {
                plain.read(entry);
                trainer.chooses_engine = entry.value.text == "auto";
              },
          .write = [&trainer] { return trainer.chooses_engine ? std::string("auto") : trainer.engine; }};
}

void add_workers(KeyTable& table, std::int64_t& workers, Options& engine_options) {
  table.add("options", options(engine_options), "For an engine that a program registers.");
  table.add("workers", whole(workers, 1, max_count), "Processes in this role.");
}

void check_trainer(const std::string& role, const Config& config, Diagnostics& diagnostics) {
  const TrainerConfig& trainer = trainer_of(config, role);
  const auto refuse = [&](const std::string& key, const std::string& text) {
    diagnostics.refuse(config.place(role + key), role + key, text);
  };

  if (trainer.workers % trainer.tensor_parallel != 0 && !diagnostics.refused(role + ".workers")) {
    refuse(".tensor_parallel",
           fmt::format("groups of {0} cannot be made of {1}.workers: {2}; make that a multiple of {0}",
                       trainer.tensor_parallel, role, trainer.workers));
  }
  if (trainer.offload != Offload::all) return;
  if (!has_rollouts(config.kind)) {
    refuse(".offload", "all is for sharing devices with the generators of run.kind: rl; give optimizer");
  } else if (config.rl.rollout.max_staleness > 0 && !diagnostics.refused("rollout.max_staleness")) {
    refuse(".offload", "with all, training and sampling alternate; set rollout.max_staleness to 0, or give optimizer");
  }
}

}  // namespace

void add_generator_layout(KeyTable& table, GeneratorConfig& generator) {
  table.add("engine", name(generator.engine, inference_engines().names(), "paged"), "The inference engine.");
  add_workers(table, generator.workers, generator.options);
  table.add("tensor_parallel", whole(generator.tensor_parallel, 1, max_count),
            "The devices of each worker, which split every layer between them.");
}

void add_rank_layout(KeyTable& table, TrainerConfig& trainer) {
  table.add("engine", training_engine(trainer),
            "sharded splits weights, gradient and moments over the data-parallel ranks, as FSDP does; auto is "
            "replicated if that fits.");
  add_workers(table, trainer.workers, trainer.options);
  table.add("tensor_parallel", whole(trainer.tensor_parallel, 1, max_count),
            "So many workers form a group that splits every layer between them.");
}

void add_trainer_layout(KeyTable& table, TrainerConfig& trainer) {
  add_rank_layout(table, trainer);
  table.add(
      "offload",
      choice(trainer.offload, {{"none", Offload::none}, {"optimizer", Offload::optimizer}, {"all", Offload::all}}),
      "optimizer keeps the moments in host memory; all also leaves the GPU to the generators between steps.");
}

Config with_sizes_fixed(Config config) {
  for (AutoSize* size :
       {&config.generator.max_batch, &config.generator.prefill_tokens, &config.policy.micro_batch_tokens,
        &config.critic.micro_batch_tokens, &config.teacher.micro_batch_tokens}) {
    size->is_auto = false;
  }
  return config;
}

void derive_shares_device(Config& config) {
  // `offload: all` in any other run is refused by `check_trainer`.
  config.rl.shares_device =
      has_rollouts(config.kind) && config.rl.rollout.max_staleness == 0 &&
      (config.policy.offload == Offload::all || (config.critic.offload == Offload::all && config.has_critic()));
}

void check_layout_keys(const Config& config, Diagnostics& diagnostics) {
  for (const char* role : trainer_roles) {
    if (worker_count(config, role) > 0) check_trainer(role, config, diagnostics);
  }
}

std::optional<std::string> why_layout_key_unused(const std::string& key, const Config& config) {
  constexpr const char* no_options = "the built-in engines take no options";
  const GeneratorConfig& generator = config.generator;
  if (key == "generator.options" && !generator.options.empty() && generator.engine == "paged") return no_options;
  for (const std::string role : trainer_roles) {
    const TrainerConfig& trainer = trainer_of(config, role);
    if (key == role + ".options" && !trainer.options.empty() && trainer.is_built_in()) return no_options;
    if (key == role + ".engine" && trainer.engine == sharded_engine && trainer.workers == trainer.tensor_parallel) {
      return fmt::format("there is only one data-parallel rank; raise {}.workers", role);
    }
  }
  return std::nullopt;
}

std::optional<std::string> missing_parallelism(const std::string& key) {
  for (const char* role : {"policy", "critic", "teacher", "generator"}) {
    for (const char* kind : {"pipeline", "context", "expert"}) {
      if (key == fmt::format("{}.{}_parallel", role, kind)) return kind;
    }
  }
  return std::nullopt;
}

}  // namespace troupe
