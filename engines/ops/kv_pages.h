#pragma once

#include <cstdint>
#include <span>

#include "engines/ops/cpu_kernels.h"

namespace troupe {

/// A page of keys is exactly one panel, so attention multiplies by the cache as it lies.
inline constexpr Index page_tokens = panel_width;

using Page = std::int32_t;

/// The pages that hold a run of tokens. A run starts on a page of its own, so a shared prompt is never copied.
struct PageRun {
  std::span<const Page> pages;
  Index tokens = 0;
};

/// New rows of one sequence. They are the last tokens of `own`, and attend causally to it and to all of `prefix`.
struct CachedSegment {
  Index first_row = 0;
  Index rows = 0;
  PageRun prefix;
  PageRun own;
};

}  // namespace troupe
