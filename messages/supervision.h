#pragma once

#include <cstdint>
#include <string>

#include "messages/fields.h"

namespace troupe {

namespace role {
inline constexpr const char* controller = "controller";
inline constexpr const char* generator = "generator";
inline constexpr const char* reward = "reward";
inline constexpr const char* policy = "policy";
inline constexpr const char* critic = "critic";
inline constexpr const char* broadcaster = "broadcaster";
}  // namespace role

struct StatusRequest {
  TROUPE_FIELDS()
};

struct RoleStatus {
  std::string activity;      ///< What it does or waits for, in words.
  std::int64_t pending = 0;  ///< Work that it has taken on and not finished.

  TROUPE_FIELDS(activity, pending)
};

struct Failure {
  std::string role;
  std::string cause;

  TROUPE_FIELDS(role, cause)
};

}  // namespace troupe
