#pragma once

#include "engines/ops/cpu_kernels.h"

namespace troupe {

/// Consecutive rows of a packed batch. They attend causally to each other, and to all rows of their prefix, which is
/// another segment that several may share.
struct Segment {
  Index first_row = 0;
  Index rows = 0;
  Index prefix_first_row = 0;
  Index prefix_rows = 0;
};

/// Without Troupe's kernels, each segment attends to a copy of its prefix's keys and values. A pass keeps at most so
/// many keys for each of its rows.
inline constexpr Index kept_copies_per_row = 2;

}  // namespace troupe
