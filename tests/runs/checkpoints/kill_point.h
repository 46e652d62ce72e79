#pragma once

#include <cstdint>
#include <functional>

namespace troupe::testing {

enum class Fate : std::uint8_t { killed, finished, untraceable };

struct SystemCall {
  std::uint64_t number = 0;
  int thread = 0;
};

/// Runs `work`, which may start threads or replace the program, in a child process. `kills` is given each system call
/// that the child enters, and true kills the child before that call. One that finishes must succeed.
Fate kill_at_system_call(const std::function<void()>& work, const std::function<bool(SystemCall)>& kills);

}  // namespace troupe::testing
