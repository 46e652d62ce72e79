#include "pipelines/checkpoints/final_model.h"

#include <unistd.h>

#include <regex>

#include "engines/hub/adapter_source.h"
#include "engines/rewards/classifier_files.h"
#include "engines/support/durable.h"
#include "engines/support/error.h"
#include "engines/support/files.h"
#include "engines/text/text_codec.h"
#include "engines/weights/adapter_io.h"
#include "pipelines/monitor/monitor_files.h"
#include "pipelines/run_folder/step_lines.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

fs::path adapter_of(const fs::path& model) {
  return model.filename() == "model" ? model.parent_path() / "adapter" : fs::path(model.string() + "-adapter");
}

bool is_exported_weights(const std::string& name) {
  static const std::regex names(R"((adapter_)?model(-\d+-of-\d+)?\.safetensors(\.index\.json)?)");
  return std::regex_match(name, names);
}

/// Hard-links where it can, since a user's file may be as large as the model.
void link_or_copy(const fs::path& from, const fs::path& to) {
  if (fs::is_symlink(from)) {
    fs::copy_symlink(from, to);
  } else if (fs::is_directory(from)) {
    fs::create_directory(to);
    for (const fs::directory_entry& entry : fs::directory_iterator(from)) {
      link_or_copy(entry.path(), to / entry.path().filename());
    }
  } else if (::link(from.c_str(), to.c_str()) != 0) {
    fs::copy_file(from, to);
  }
}

/// Gives `draft` what a user may have added to `earlier` or edited there. Only the file that describes the weights must
/// be the new one, so an earlier one that differs is kept beside it.
void keep_other_files(const fs::path& earlier, const fs::path& draft) {
  if (!fs::is_directory(earlier)) return;
  for (const fs::directory_entry& entry : fs::directory_iterator(earlier)) {
    const std::string name = entry.path().filename();
    if (is_exported_weights(name)) continue;
    if ((name != "config.json" && name != adapter_config_file) || !fs::exists(draft / name)) {
      fs::remove_all(draft / name);
      link_or_copy(entry.path(), draft / name);
    } else if (read_file(entry.path()) != read_file(draft / name)) {
      link_or_copy(entry.path(), draft / unused_path(earlier / (name + ".earlier")).filename());
    }
  }
  sync_to_disk(draft);
}

}  // namespace

void export_final_model(const fs::path& model, const RunPlan& plan, const NamedTensors& weights) {
  const fs::path draft = model.parent_path() / ".draft-model";
  const fs::path adapter_draft = model.parent_path() / ".draft-adapter";
  const auto remove_drafts = [&] {
    std::error_code ignored;
    fs::remove_all(draft, ignored);
    fs::remove_all(adapter_draft, ignored);
  };
  const auto publish = [](const fs::path& from, const fs::path& to) {
    recover_parked(to);
    keep_other_files(to, from);
    replace_folder(from, to);
  };
  remove_drafts();
  const Config& config = plan.config;
  ModelSource source = plan.policy.source;
  if (config.data.chat_template) plan.policy.text->declare_end_of_turn(source.files);
  if (config.kind == RunKind::reward_model)
    source = as_classifier(source, *plan.policy.text, config.data.chat_template);
  try {
    if (config.lora.rank > 0) {
      export_adapter(source, weights, config.lora, config.rl.seed, adapter_draft, config.head());
      export_merged(source, weights, config.lora, config.rl.seed, config.export_dtype, draft, config.head());
      publish(adapter_draft, adapter_of(model));
    } else {
      export_policy(source, weights, config.export_dtype, draft, config.head());
    }
    publish(draft, model);
  } catch (...) {
    remove_drafts();
    throw;
  }
}

fs::path place_beside_model(const RunFolder& folder, std::int64_t step) {
  return unused_path(folder.path() / ("model-step-" + std::to_string(step)));
}

void move_model(const RunFolder& folder, const fs::path& place) {
  if (fs::exists(adapter_of(folder.model()))) fs::rename(adapter_of(folder.model()), adapter_of(place));
  fs::rename(folder.model(), place);
}

std::optional<fs::path> place_for_earlier_model(const RunFolder& folder) {
  if (!fs::exists(folder.model())) return std::nullopt;
  const std::optional<StepLine> last = last_line_up_to(folder.metrics());
  if (const std::optional<Pulse> left = read_status(folder.path()); last && left && left->status.state != "done") {
    return place_beside_model(folder, last->step);
  }
  throw InputError("run.dir: " + folder.path().string() +
                   " holds a finished run's model and no checkpoint, and a run is never overwritten; train on from it "
                   "with model.path=" +
                   folder.model().string() + " and another run.dir");
}

}  // namespace troupe
