#pragma once

#include <unistd.h>

#include <array>
#include <string>

namespace troupe {

inline const std::string& host_name() {
  static const std::string name = [] {
    std::array<char, 256> buffer{};
    return std::string(::gethostname(buffer.data(), buffer.size() - 1) == 0 ? buffer.data() : "localhost");
  }();
  return name;
}

}  // namespace troupe
