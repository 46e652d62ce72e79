#pragma once

#include <stdexcept>
#include <string>

#include "messages/supervision.h"

namespace troupe {

/// Fails the run and blames a role. Unless that is a trainer, the driver must still be able to save. Any other
/// exception from a driver is blamed on the controller, and ends the run at once.
class RoleError : public std::runtime_error {
 public:
  RoleError(const char* role, const std::string& cause, FailureKind kind = FailureKind::error)
      : std::runtime_error(cause), role_(role), kind_(kind) {}

  [[nodiscard]] Failure failure() const { return {.role = role_, .cause = what(), .kind = kind_}; }

 private:
  const char* role_;
  FailureKind kind_;
};

}  // namespace troupe
