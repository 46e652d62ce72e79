#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "engines/network/run_keys.h"

namespace troupe {

/// A listener takes the first of these that is free. 0 to 0 leaves the choice to the system.
struct PortRange {
  std::int32_t first = 0;
  std::int32_t last = 0;
};

/// How this process listens, and how it reaches the others.
struct Network {
  std::string address = "127.0.0.1";  ///< Numeric IPv4. Listeners bind to it, and peers are given it.
  PortRange ports;
  std::optional<RunKeys> keys;  ///< Without them nothing is encrypted, and anyone may connect.
  double patience_seconds = 6;  ///< How long a receiver of tensors waits for a silent sender.
};

}  // namespace troupe
