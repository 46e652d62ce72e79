#pragma once

#include <compare>
#include <cstdint>
#include <vector>

namespace troupe {

/// A group is one row of the data in one epoch of its source. Both count from 0.
struct GroupId {
  std::int64_t epoch = 0;
  std::int64_t row = 0;  ///< An index into the PromptSource, which leaves out the file's skipped rows.

  auto operator<=>(const GroupId&) const = default;
};

/// One source of a mixture.
struct SourceShare {
  std::int64_t rows = 0;
  double weight = 1.0;
};

/// The order in which a run takes its prompts: every row once an epoch. It keeps no table and no state.
struct PromptOrder {
  std::int64_t rows = 0;
  std::uint64_t seed = 0;
  bool shuffle = true;
  /// If there are any, they divide `rows` between them, and each has its own epochs. They take turns as evenly as their
  /// weights allow.
  std::vector<SourceShare> sources;

  /// `position` counts groups from the start of the run.
  [[nodiscard]] GroupId at(std::int64_t position) const;
};

}  // namespace troupe
