#pragma once

#include <fmt/format.h>

#include <random>
#include <string>

namespace troupe {

/// 128 bits that nobody can guess, in hexadecimal.
inline std::string random_id() {
  thread_local std::random_device source;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", source(), source(), source(), source());
}

}  // namespace troupe
