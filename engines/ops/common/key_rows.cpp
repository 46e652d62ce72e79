#include "engines/ops/common/key_rows.h"

#include <map>

namespace troupe {

KeyRows::KeyRows(const std::vector<Segment>& segments) {
  std::map<Index, std::size_t> starting_at;
  for (std::size_t index = 0; index < segments.size(); ++index) {
    const Segment& segment = segments[index];
    if (const auto parent = starting_at.find(segment.prefix_first_row);
        segment.prefix_rows > 0 && parent != starting_at.end()) {
      const Index end = starts[parent->second + 1] - segments[parent->second].rows;
      for (Index key = starts[parent->second]; key < end; ++key) rows.push_back(rows[key]);
    }
    for (Index row = 0; row < segment.prefix_rows; ++row) rows.push_back(segment.prefix_first_row + row);
    for (Index row = 0; row < segment.rows; ++row) rows.push_back(segment.first_row + row);
    starts.push_back(std::ssize(rows));
    starting_at[segment.first_row] = index;
  }
}

}  // namespace troupe
