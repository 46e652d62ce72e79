#pragma once

#include "engines/scripts/json_lines_child.h"

namespace troupe {

/// The Python that held a function has died, which has also told the run to save and stop.
struct CallerGone : ChildError {
  using ChildError::ChildError;
};

}  // namespace troupe
