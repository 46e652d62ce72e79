#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engines/ops/common/delta_operands.h"
#include "engines/ops/cpu/buffer.h"
#include "engines/ops/cpu/cpu_kernels.h"

/// The gated delta net on Troupe's own kernels. engines/ops/delta.h says what each of these does.
namespace troupe::cpu {

DeltaOutput packed_delta(const CpuKernels& kernels, const DeltaInput& input, const std::shared_ptr<const RunTree>& tree,
                         const DeltaState& before);

/// A slot holds a sequence's state for every layer, and takes memory when it is first used.
class SlotCache {
 public:
  SlotCache(const CpuKernels& kernels, const std::vector<DeltaShape>& layers);

  void prepare(std::span<const CachedSegment> segments);
  at::Tensor advance(Index layer, const DeltaInput& input);
  void release() { slots_.clear(); }

 private:
  const CpuKernels* kernels_;
  std::vector<Index> layer_starts_{0};  ///< Within a slot, in floats, and then the slot's size.
  std::vector<Buffer> slots_;
  std::span<const CachedSegment> segments_;
};

}  // namespace troupe::cpu
