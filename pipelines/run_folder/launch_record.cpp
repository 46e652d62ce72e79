#include "pipelines/run_folder/launch_record.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <utility>

#include "engines/support/files.h"
#include "pipelines/config/entries.h"
#include "pipelines/config/render.h"
#include "pipelines/run_folder/run_folder.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr const char* earlier_launch = "an earlier launch";

bool is_same_file(const fs::path& first, const fs::path& second) {
  std::error_code ignored;
  return fs::equivalent(first, second, ignored);
}

/// The config.yaml of a run that was moved or copied still names the place that the run came from.
fs::path folder_to_resume(const Config& config) {
  fs::path folder = fs::absolute(config.file).lexically_normal().parent_path();
  const bool named_in_file = config.place("run.dir").starts_with(config.file + ":");
  std::error_code ignored;
  const bool is_own =
      named_in_file && fs::path(config.file).filename() == run_config_file && holds_run(folder) &&
      (fs::is_directory(folder / run_checkpoints_folder, ignored) || fs::exists(folder / run_launch_file, ignored));
  return is_own ? folder : fs::path(config.run_dir);
}

fs::path last_launch_file(const fs::path& folder) {
  std::error_code ignored;
  return fs::is_regular_file(folder / run_launch_file, ignored) ? folder / run_launch_file : folder / run_config_file;
}

/// Whether `key` is given in a file that may have changed since the launch in `folder`.
bool may_be_edited(const std::string& key, const fs::path& folder, const Config& config, const Config& earlier) {
  const auto place = config.places.find(key);
  if (place == config.places.end()) return false;
  std::error_code no_file;
  const auto edited = fs::last_write_time(place->second.substr(0, place->second.rfind(':')), no_file);
  const bool has_moved = !is_same_file(earlier.run_dir, folder);
  return no_file || has_moved || edited >= fs::last_write_time(folder / run_config_file);
}

/// For a folder without saved overrides: a key that had another value, and has not been edited, must have been one.
std::vector<Entry> infer_overrides(const fs::path& folder, const Config& config, const Config& earlier) {
  const std::vector<RenderedSetting> now = rendered_settings(render_config(with_sizes_fixed(config)));
  std::vector<std::string> keys;
  for (const RenderedSetting& then : rendered_settings(render_config(with_sizes_fixed(earlier)))) {
    const bool differs = std::ranges::find(now, then.key, &RenderedSetting::key)->value != then.value;
    // A command's folder follows from where the command is given.
    const std::string given =
        then.key.ends_with(".folder") ? then.key.substr(0, then.key.find('.')) + ".command" : then.key;
    if (differs && !may_be_edited(then.key, folder, config, earlier) && !may_be_edited(given, folder, config, earlier))
      keys.push_back(then.key);
  }
  if (earlier.checkpoints_kept > config.checkpoints_kept) keys.emplace_back("checkpoint.keep");
  Diagnostics unreported;
  std::vector<Entry> entries = read_entries(folder / run_config_file, {}, unreported);
  std::erase_if(entries, [&](const Entry& entry) {
    return std::ranges::none_of(keys, [&](const std::string& key) { return is_within(entry.key, key); });
  });
  for (Entry& entry : entries) entry.place = earlier_launch;
  return entries;
}

std::vector<Entry> read_remembered(const fs::path& folder, const Config& earlier, Diagnostics& diagnostics) {
  std::vector<Entry> entries = read_entries(folder / run_overrides_file, {}, diagnostics);
  for (Entry& entry : entries) {
    // A command runs in the folder where it was named.
    if (entry.key == "reward.command" && !earlier.reward.folder.empty()) entry.folder = earlier.reward.folder;
    for (const auto& [name, source] : earlier.train_data) {
      if (entry.key == "data.train." + name + ".reward.command") entry.folder = source.reward.folder;
    }
    if (entry.key == "environment.command") entry.folder = earlier.rl.environment.folder;
  }
  return entries;
}

std::map<std::string, std::string> read_pins(const fs::path& file) try {
  if (!fs::exists(file)) return {};
  return nlohmann::json::parse(read_file(file));
} catch (const nlohmann::json::exception&) {
  throw InputError(file.string() + ": is damaged; remove it, and resume through the run's config.yaml");
}

void refuse_other_kind(const Config& config, const Config& earlier, Diagnostics& diagnostics) {
  if (earlier.kind == config.kind || earlier.places.empty()) return;
  const std::string held = earlier.kind == RunKind::serve ? "a server's models, which troupe serve goes on with"
                                                          : "a run whose run.kind is " + kind_name(earlier.kind);
  diagnostics.refuse(config.place("run.dir"), "run.dir",
                     fmt::format("{} holds {}; choose another with run.dir=PATH", config.run_dir, held));
}

/// A stored run that already starts from its own checkpoint goes on, and that checkpoint is never rotated out.
void refuse_own_checkpoint(const Config& config, const std::string& key, const std::string& model,
                           const std::string& earlier_model, Diagnostics& diagnostics) {
  const fs::path store = fs::path(config.run_dir) / run_checkpoints_folder;
  if (!is_inside(model, store) || is_same_file(model, earlier_model)) return;
  diagnostics.refuse(
      config.place(key), key,
      fmt::format("is one of this run's checkpoints, and --resume always takes the newest. To go back, "
                  "leave {0} as it was and move the later checkpoints out of {1}; or start a new run from "
                  "this {0}, in another run.dir",
                  key, store.string()));
}

}  // namespace

bool was_submitted(const Config& config) {
  return config.cluster.launcher == LauncherKind::slurm && config.file == "/dev/stdin";
}

void remember_launch(const fs::path& folder, const Config& config) {
  fs::create_directories(folder);
  write_private_file(folder / run_overrides_file, render_overrides(config));
  if (!config.pins.empty()) write_file(folder / run_commits_file, nlohmann::json(config.pins).dump(2) + "\n");
}

std::string last_launch_config(const fs::path& folder) {
  const fs::path file = last_launch_file(folder);
  return fs::is_regular_file(file) ? read_file(file) : "";
}

Config read_resumed_config(const fs::path& file, const std::vector<std::string>& overrides, Diagnostics& diagnostics) {
  std::vector<Entry> entries = read_entries(file, overrides, diagnostics);
  Diagnostics unreported;
  const Config given = config_from_entries(file, entries, Purpose::train, unreported);
  const fs::path folder = folder_to_resume(given);
  std::error_code ignored;
  if (folder.empty() || !fs::is_directory(folder, ignored) || resume_folder_problem(folder)) {
    return config_from_entries(file, std::move(entries), Purpose::train, diagnostics);
  }

  const bool was_launched = fs::is_regular_file(last_launch_file(folder));
  const Config earlier =
      was_launched ? read_config(last_launch_file(folder), {}, Purpose::train, unreported) : Config();
  std::vector<Entry> remembered;
  if (was_launched && earlier.kind != RunKind::serve && !was_submitted(given)) {
    remembered = fs::exists(folder / run_overrides_file) ? read_remembered(folder, earlier, diagnostics)
                                                         : infer_overrides(folder, given, earlier);
  }
  // The run's own config.yaml has the overrides already, and what was edited there must count.
  if (!is_same_file(file, folder / run_config_file)) {
    entries.insert(std::ranges::find(entries, std::string(command_line_place), &Entry::place), remembered.begin(),
                   remembered.end());
  }
  Config config = config_from_entries(file, std::move(entries), Purpose::train, diagnostics);
  config.run_dir = folder;
  config.pins = read_pins(folder / run_commits_file);
  for (const Entry& entry : remembered) config.overridden.insert(entry.key);

  refuse_other_kind(config, earlier, diagnostics);
  refuse_own_checkpoint(config, "model.path", config.model_path, earlier.model_path, diagnostics);
  refuse_own_checkpoint(config, "algorithm.kl.model", config.reference_path.value_or(""),
                        earlier.reference_path.value_or(""), diagnostics);
  refuse_own_checkpoint(config, "critic.path", config.critic_path.value_or(""), earlier.critic_path.value_or(""),
                        diagnostics);
  refuse_own_checkpoint(config, "teacher.path", config.teacher_path.value_or(""), earlier.teacher_path.value_or(""),
                        diagnostics);
  return config;
}

std::vector<std::string> remembered_keys(const Config& config) {
  const std::string file = (fs::path(config.run_dir) / run_overrides_file).string() + ":";
  std::vector<std::string> keys;
  for (const auto& [key, place] : config.places) {
    if (place.starts_with(file) || place == earlier_launch) keys.push_back(key);
  }
  return keys;
}

}  // namespace troupe
