#include "engines/scripts/wandb_follower.h"

#include <spdlog/spdlog.h>

#include <chrono>
#include <cstdlib>
#include <thread>
#include <utility>

#include "engines/scripts/programs.h"
#include "engines/support/error.h"
#include "engines/support/stopwatch.h"

namespace troupe {
namespace {

std::string follower_python() {
  const char* given = std::getenv("TROUPE_PYTHON");
  return given != nullptr ? given : "python3";
}

}  // namespace

void check_wandb() {
  // A folder of W&B's own records, in the working folder, would pass for a package without an origin.
  constexpr const char* probe =
      "from importlib.util import find_spec; print(getattr(find_spec('wandb'), 'origin', None))";
  const std::string python = find_program({follower_python()}, {});
  if (output_of({python, "-c", probe}) == "None") {
    throw InputError(python + " has no wandb; pip install wandb, or name another Python in TROUPE_PYTHON");
  }
}

WandbFollower::WandbFollower(const std::filesystem::path& folder, std::filesystem::path log) : log_(std::move(log)) {
  const Descriptor output(::open(log_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666), log_.c_str());
  process_ = start_program({follower_python(), "-m", "follow_wandb", "--attached", folder}, {},
                           {input_.reader.get(), output.get(), output.get()}, helpers_.descriptor());
}

WandbFollower::~WandbFollower() {
  constexpr double patience_seconds = 60;
  input_.writer.close();
  for (const Stopwatch waiting; !process_->poll() && waiting.seconds() < patience_seconds;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  const std::optional<ExitStatus> ending = process_->poll();
  if (ending && ending->code == 0 && ending->signal == 0) return;
  spdlog::warn("W&B may lack some of this run's metrics; see {}", log_.string());
}

}  // namespace troupe
