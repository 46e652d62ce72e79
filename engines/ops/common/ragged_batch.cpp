#include "engines/ops/common/ragged_batch.h"

#include <ATen/ops/cat.h>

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

RaggedBatch RaggedBatch::slice(Index first, Index count) const {
  const auto part = [&](const Bounds& all) {
    Bounds some{.on_device = all.on_device.narrow(0, first, count + 1).sub(all.starts[first])};
    for (Index index = first; index < first + count; ++index) some.add(all.starts[index + 1] - all.starts[index]);
    return some;
  };
  RaggedBatch some;
  some.queries_ = part(queries_);
  some.keys_ = part(keys_);
  return some;
}

at::Tensor attend_in_slices(RaggedAttention attend, Index most, const SplitHeads& heads, const RaggedBatch& batch,
                            Index window) {
  if (batch.size() <= most) return attend(heads, batch, window);
  std::vector<at::Tensor> outputs;
  for (Index first = 0; first < batch.size(); first += most) {
    const RaggedBatch some = batch.slice(first, std::min(most, batch.size() - first));
    const auto of_keys = [&](const at::Tensor& all) {
      return all.narrow(0, batch.keys().starts[first], some.keys().total());
    };
    outputs.push_back(attend({.queries = heads.queries.narrow(0, batch.queries().starts[first], some.queries().total()),
                              .keys = of_keys(heads.keys),
                              .values = of_keys(heads.values),
                              .softmax_scale = heads.softmax_scale},
                             some, window));
  }
  return at::cat(outputs);
}

}  // namespace troupe
