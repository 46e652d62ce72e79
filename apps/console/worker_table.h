#pragma once

#include <string>
#include <vector>

#include "messages/monitoring.h"

namespace troupe {

/// A line of headings, and then a line for each worker.
std::vector<std::string> worker_table(const Pulse& pulse);

}  // namespace troupe
