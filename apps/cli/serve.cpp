#include <spdlog/spdlog.h>

#include <chrono>
#include <thread>

#include "apps/cli/commands.h"
#include "apps/cli/signals.h"
#include "apps/console/terminal.h"
#include "apps/tinker/api.h"
#include "engines/http/http_server.h"
#include "pipelines/config/serve_keys.h"
#include "pipelines/serve/role_client.h"
#include "pipelines/serve/server_run.h"

namespace troupe {
namespace {

/// The SDK retries a dead server for ever, so a failed server stays up this long to tell its clients why.
constexpr std::chrono::seconds linger_after_failure{5};
constexpr std::chrono::milliseconds linger_after_stop{100};
/// Time for a training client to learn where its model was saved.
constexpr std::chrono::seconds linger_after_saving{1};

HttpServer listen_as_configured(const ServeConfig& config) try {
  return {config.host, static_cast<std::uint16_t>(config.port), static_cast<std::uint64_t>(config.max_body_mb) << 20U};
} catch (const InputError& error) {
  throw InputError(std::string(error.what()) + "; change serve.port or serve.host");
}

}  // namespace

int serve_command(const ConfigArguments& arguments) {
  std::vector<std::string> overrides = arguments.overrides;
  overrides.emplace_back("run.kind=serve");
  Diagnostics diagnostics;
  RunPlan plan = plan_run(arguments.file, overrides, Purpose::train, diagnostics);
  diagnostics.report();
  const ServeConfig& config = plan.config.serve;
  HttpServer server = listen_as_configured(config);
  const std::string url = server.url();
  fetch_weights(plan);

  const StopOnSignal stop;
  ServerRun run(plan, diagnostics.warnings());
  RoleClient roles([&server](RoleClient::Job job) { server.post(std::move(job)); });
  tinker::Api api(run, roles, read_api_key(config));
  const std::jthread serving([&](const std::stop_token& token) {
    const std::stop_callback on_stop(token, [&] { server.stop(); });
    server.run(api);
  });
  const TrainResult result = run.run(roles, stop.token(), [&] {
    spdlog::info("serving {} at {}", run.bases().front().name, url);
    if (!api.set_ready(true)) print_result(url + "\n");
  });
  const bool had_clients = api.set_ready(false);
  const bool failed = result.ending == Ending::failed;
  const ClosingTally tally = api.tally();
  if (tally.lost > 0) spdlog::error("{} of the models could not be saved", tally.lost);
  if (failed && had_clients) {
    std::this_thread::sleep_for(linger_after_failure);
  } else {
    std::this_thread::sleep_for(tally.saved + tally.lost > 0 ? linger_after_saving : linger_after_stop);
  }
  return failed || tally.lost > 0 ? exit_status::failed : exit_status::done;
}

}  // namespace troupe
