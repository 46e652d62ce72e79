#pragma once

#include <compare>
#include <cstdint>

namespace troupe {

/// A group is one row of the data in one epoch. Both count from 0.
struct GroupId {
  std::int64_t epoch = 0;
  std::int64_t row = 0;  ///< An index into the PromptSource, which leaves out the file's skipped rows.

  auto operator<=>(const GroupId&) const = default;
};

/// The order in which a run takes its prompts: every row once an epoch. It keeps no table and no state.
struct PromptOrder {
  std::int64_t rows = 0;
  std::uint64_t seed = 0;
  bool shuffle = true;

  /// `position` counts groups from the start of the run.
  [[nodiscard]] GroupId at(std::int64_t position) const;
};

}  // namespace troupe
