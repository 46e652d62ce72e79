#include <algorithm>

#include "engines/ops/common/tensors.h"
#include "engines/ops/cpu/cpu_delta.h"
#include "engines/ops/cpu/delta_head.h"
#include "engines/ops/cpu/recycler.h"
#include "engines/ops/cpu/thread_pool.h"

namespace troupe::cpu {

SlotCache::SlotCache(const CpuKernels& kernels, const std::vector<DeltaShape>& layers) : kernels_(&kernels) {
  for (const DeltaShape& layer : layers) layer_starts_.push_back(layer_starts_.back() + layer.state_size());
}

void SlotCache::prepare(std::span<const CachedSegment> segments) {
  segments_ = segments;
  for (const CachedSegment& segment : segments) {
    if (segment.own.state >= std::ssize(slots_)) slots_.resize(segment.own.state + 1);
    slots_[segment.own.state].reserve(layer_starts_.back());
  }
}

at::Tensor SlotCache::advance(Index layer, const DeltaInput& input) {
  const DeltaShape& shape = input.shape;
  const Index size = shape.head_state_size();
  at::Tensor out = new_matrix(input.qkv.size(0), shape.value_width());
  // Prompts go first, since a response may start from the state of a prompt that ends in the same pass.
  for (const bool has_prefix : {false, true}) {
    parallel_for(std::ssize(segments_) * shape.key_heads, [&](Index task) {
      const CachedSegment& segment = segments_[task / shape.key_heads];
      if ((segment.prefix.tokens > 0) != has_prefix) return;
      const Index key_head = task % shape.key_heads;
      const auto state_in = [&](StateSlot slot) {
        return slots_[slot].data() + layer_starts_[layer] + key_head * size;
      };
      float* const state = state_in(segment.own.state);
      if (const StateSlot start = segment.starting_state(); start == no_state) {
        std::fill_n(state, size, 0.0F);
      } else if (start != segment.own.state) {
        std::copy_n(state_in(start), size, state);
      }
      DeltaHead(*kernels_, input, key_head).advance(segment.first_row, segment.rows, state, floats(out));
    });
  }
  return out;
}

}  // namespace troupe::cpu
