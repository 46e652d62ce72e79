#include "engines/ops/common/delta_operands.h"

#include <map>

namespace troupe {

RunTree::RunTree(const std::vector<Segment>& segments) : continues(segments.front().prefix_rows > 0) {
  std::map<Index, Index> ending_at;
  for (const Segment& segment : segments) {
    const Index index = std::ssize(runs);
    runs.push_back({.first_row = segment.first_row - segments.front().first_row, .rows = segment.rows});
    if (index == 0 || segment.prefix_rows == 0) {
      roots.push_back(index);
    } else {
      runs[ending_at.at(segment.prefix_first_row + segment.prefix_rows)].children.push_back(index);
    }
    ending_at[segment.first_row + segment.rows] = index;
  }
}

}  // namespace troupe
