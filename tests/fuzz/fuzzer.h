#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "engines/support/error.h"

namespace troupe {

/// Each fuzzer defines it. InputError is a refusal; any other exception is a finding.
void fuzz(std::string_view input);

inline void expect(bool holds, const char* property) {
  if (holds) return;
  std::fprintf(stderr, "SUMMARY: it does not hold that %s\n", property);
  std::abort();
}

}  // namespace troupe

// NOLINTNEXTLINE(readability-identifier-naming, misc-definitions-in-headers): each program includes this once.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  troupe::fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
} catch (const troupe::InputError&) {
  return 0;
}
