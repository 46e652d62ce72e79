#include "pipelines/plan/server_checks.h"

#include "pipelines/config/serve_keys.h"
#include "pipelines/launch/slurm.h"
#include "pipelines/plan/attempt.h"
#include "pipelines/plan/run_plan.h"
#include "pipelines/run_folder/run_folder.h"

namespace troupe {

std::optional<std::string> server_folder_problem(const std::filesystem::path& path) {
  if (!holds_run(path)) return run_folder_problem(path);
  if (!std::filesystem::exists(path / run_config_file) || holds_server(path)) return std::nullopt;
  return path.string() + " holds a training run; choose another with run.dir=PATH";
}

void check_server(const Config& config, Diagnostics& diagnostics) {
  const auto refuse = [&](const std::string& key, const std::string& problem) {
    diagnostics.refuse(config.place(key), key, problem);
  };
  if (!diagnostics.refused("run.dir")) {
    if (const auto problem = server_folder_problem(config.run_dir)) refuse("run.dir", *problem);
  }
  attempt(config, diagnostics, "serve.api_key_file", [&] { read_api_key(config.serve); });
  attempt(config, diagnostics, "serve.base_models", [&] {
    for (const std::string& path : config.serve.base_models) open_checked_model(path, WeightAccess::if_present);
  });
  if (must_submit(config)) {
    refuse("cluster.launcher", "a server does not submit itself to Slurm; start it inside salloc or sbatch");
  }
}

}  // namespace troupe
