#pragma once

#include <malloc.h>

#include <cstddef>

namespace troupe::testing {

/// What malloc has handed out and not had back.
inline std::size_t allocated_bytes() {
  const auto heap = ::mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

}  // namespace troupe::testing
