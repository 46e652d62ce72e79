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
inline constexpr const char* teacher = "teacher";
inline constexpr const char* broadcaster = "broadcaster";
}  // namespace role

struct StatusRequest {
  TROUPE_FIELDS()
};

struct RoleStatus {
  std::string activity;       ///< What the role does or waits for, in words.
  std::int64_t pending = 0;   ///< Work that it has taken on and not finished.
  double seconds = 0.0;       ///< For how long `activity` has lasted.
  double busy_seconds = 0.0;  ///< Spent computing since it started.
  std::int64_t version = -1;  ///< Of the weights that it holds; -1 if it has none.
  std::string stall;          ///< What keeps it from going on, if it knows of such a thing.

  TROUPE_FIELDS(activity, pending, seconds, busy_seconds, version, stall)
};

/// `transfer` means that tensors could not be fetched from another process, so starting the trainers again may help.
enum class FailureKind : std::uint8_t { error, transfer };

constexpr FailureKind last_value(FailureKind /*type*/) {
  return FailureKind::transfer;
}

struct Failure {
  std::string role;
  std::string cause;
  std::string host;  ///< Empty for the controller's own.
  FailureKind kind = FailureKind::error;

  TROUPE_FIELDS(role, cause, host, kind)
};

}  // namespace troupe
