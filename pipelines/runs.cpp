#include "pipelines/runs.h"

#include <spdlog/sinks/basic_file_sink.h>
#include <spdlog/spdlog.h>

#include "engines/support/files.h"
#include "pipelines/cluster/node_plan.h"
#include "pipelines/config/render.h"
#include "pipelines/monitor/run_monitor.h"
#include "pipelines/run_engines.h"
#include "pipelines/run_recorder.h"

namespace troupe {
namespace {

/// While it lives, whatever is logged also goes to a file. No other thread may log as it comes or goes.
class LogFile {
 public:
  LogFile(const std::filesystem::path& path, const std::vector<std::string>& earlier_warnings)
      : sink_(std::make_shared<spdlog::sinks::basic_file_sink_mt>(path)) {
    spdlog::logger file_only("", sink_);
    for (const std::string& warning : earlier_warnings) file_only.warn(warning);
    spdlog::default_logger()->sinks().push_back(sink_);
    spdlog::default_logger()->flush_on(spdlog::level::trace);
  }
  ~LogFile() { std::erase(spdlog::default_logger()->sinks(), sink_); }
  LogFile(const LogFile&) = delete;
  LogFile& operator=(const LogFile&) = delete;

 private:
  spdlog::sink_ptr sink_;
};

std::string describe_failure(const RunOutcome& outcome) {
  return "the " + outcome.role + " failed: " + outcome.cause;
}

}  // namespace

TrainingResult train_in_folder(const RunPlan& plan, const std::vector<std::string>& warnings, RunObserver& observer,
                               const std::stop_token& stop) {
  const Config& config = plan.config;
  const RunFolder folder(config.run_dir, render_config(config));
  std::optional<LogFile> log;
  TrainingResult result;
  LiveRun live;
  std::unique_ptr<RunObserver> monitor;
  std::unique_ptr<Company> company;
  try {
    log.emplace(folder.log(), warnings);
    spdlog::info("training {} for {} steps in {}", config.model_path, config.rl.steps, config.run_dir);
    const Network network = controller_network(config.cluster);
    const std::filesystem::path keys_file = folder.config().parent_path() / "keys.json";
    if (network.keys) write_file(keys_file, network.keys->line());
    monitor = monitor_run(folder.config().parent_path(), network, live, observer);
    company =
        make_company(plan, {.network = network, .keys_file = keys_file, .logs = folder.log().parent_path()}, live);
    RunRecorder recorder(folder, config.log_samples, monitor ? *monitor : observer);
    result.outcome = run_rl(config.rl, *company, plan.data, recorder, {.live = &live, .stop = stop});
  } catch (const InputError&) {
    folder.discard();
    throw;
  }

  const RunOutcome& outcome = result.outcome;
  if (outcome.ending == Ending::failed) spdlog::error(describe_failure(outcome));
  if (outcome.step > 0) {
    spdlog::info("saving the model of step {}", outcome.step);
    export_policy(plan.policy.source, *outcome.weights.tensors, config.export_dtype, folder.model());
    result.model = folder.model();
  } else if (outcome.ending == Ending::stopped) {
    folder.discard();
  }
  live.update([&](RunStatus& status) {
    status.step = outcome.step;
    status.state = outcome.ending == Ending::done ? "done" : outcome.ending == Ending::stopped ? "stopped" : "failed";
    if (outcome.ending == Ending::failed) status.failure = describe_failure(outcome);
  });
  return result;
}

Metrics evaluate_model(const RunPlan& plan) {
  const Config& config = plan.config;
  const RlEngines engines = make_engines(plan, Purpose::evaluate);
  const WeightSnapshot weights{.tensors = load_policy(plan.policy.source, config.placement, config.rl.seed)};
  const EvalOutcome outcome = run_evaluation(config.rl.eval, config.rl.seed, engines, plan.data.eval, weights, {});
  if (outcome.run.ending != Ending::done) throw std::runtime_error(describe_failure(outcome.run));
  return outcome.metrics;
}

}  // namespace troupe
