#pragma once

#include <filesystem>
#include <memory>

#include "engines/scripts/python_helpers.h"
#include "engines/support/subprocess.h"

namespace troupe {

/// Throws InputError unless the Python that would follow a run has the packages for it.
void check_wandb();

/// Runs scripts/follow_wandb.py on a run folder, with the Python that TROUPE_PYTHON names, or else python3.
class WandbFollower {
 public:
  /// What the follower prints is added to `log`.
  WandbFollower(const std::filesystem::path& folder, std::filesystem::path log);

  /// Waits for the last rows to be sent, for up to a minute. A follower that failed draws a warning.
  ~WandbFollower();

  WandbFollower(const WandbFollower&) = delete;
  WandbFollower& operator=(const WandbFollower&) = delete;

 private:
  std::filesystem::path log_;
  PythonArchive helpers_{Scripts()};
  Pipe input_;  ///< Its end tells the follower that the run has ended.
  std::unique_ptr<Subprocess> process_;
};

}  // namespace troupe
