#include "pipelines/final_model.h"

#include "engines/model/adapter_io.h"
#include "engines/support/durable.h"
#include "engines/support/error.h"
#include "pipelines/monitor/monitor_files.h"
#include "pipelines/step_lines.h"

namespace troupe {

namespace fs = std::filesystem;

void export_final_model(const RunFolder& folder, const RunPlan& plan, const NamedTensors& weights) {
  const fs::path draft = folder.path() / ".draft-model";
  fs::remove_all(draft);
  const Config& config = plan.config;
  if (config.lora.rank > 0) {
    export_adapter(plan.policy.source, weights, config.lora, config.rl.seed, draft);
    replace_folder(draft, folder.path() / "adapter");
    export_merged(plan.policy.source, weights, config.lora, config.rl.seed, config.export_dtype, draft);
  } else {
    export_policy(plan.policy.source, weights, config.export_dtype, draft);
  }
  replace_folder(draft, folder.model());
}

std::optional<fs::path> place_for_earlier_model(const RunFolder& folder) {
  if (!fs::exists(folder.model())) return std::nullopt;
  const std::optional<StepLine> last = last_line_up_to(folder.metrics());
  if (const std::optional<Pulse> left = read_status(folder.path()); last && left && left->status.state != "done") {
    const std::string name = "model-step-" + std::to_string(last->step);
    fs::path place = folder.path() / name;
    for (int copy = 2; fs::exists(place); ++copy) place = folder.path() / (name + "." + std::to_string(copy));
    return place;
  }
  throw InputError("run.dir: " + folder.path().string() +
                   " holds a finished run's model and no checkpoint, and a run is never overwritten; train on from it "
                   "with model.path=" +
                   folder.model().string() + " and another run.dir");
}

}  // namespace troupe
