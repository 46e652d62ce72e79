#include "engines/ops/common/ragged_batch.h"

#include <algorithm>

#include "engines/ops/common/tensors.h"

namespace troupe {

void RaggedBatch::Bounds::add(Index length) {
  starts.push_back(static_cast<std::int32_t>(total() + length));
  longest = std::max(longest, length);
}

void RaggedBatch::add(Index queries, Index keys) {
  queries_.add(queries);
  keys_.add(keys);
}

void RaggedBatch::send_to(at::Device device) {
  queries_.on_device = to_tensor(queries_.starts, device);
  keys_.on_device = to_tensor(keys_.starts, device);
}

}  // namespace troupe
