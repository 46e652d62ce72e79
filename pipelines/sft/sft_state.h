#pragma once

#include <string>

#include "pipelines/driver/shell_state.h"

namespace troupe {

/// What a supervised run keeps in a checkpoint's loop.json. Its position in the data follows from the step.
struct SftState {
  ShellState shell;
  std::int64_t skipped_streak = 0;
};

std::string write_sft_state(const SftState& state);
SftState read_sft_state(const std::string& text);

}  // namespace troupe
