#pragma once

#include <memory>
#include <variant>

#include "engines/ops/cpu/cpu_delta.h"
#include "engines/ops/reference/state_cache.h"

namespace troupe {

/// A differentiable gated delta net over segments that cover the rows in order. A segment without a prefix starts from
/// zeros. One with a prefix starts from a copy of the prefix's last state, whose gradient is the sum of the copies'.
/// The constructor copies the segments' metadata to the device, once for all layers. Copies are cheap.
class PackedDelta {
 public:
  PackedDelta(const std::vector<Segment>& segments, Index conv_taps, const at::TensorOptions& options);

  /// The input has only the segments' rows. If other rows precede the first segment, `before` is their last state.
  DeltaOutput operator()(const DeltaInput& input, const DeltaState& before = {}) const;

 private:
  const CpuKernels* kernels_;
  std::shared_ptr<const RunTree> tree_;
  std::shared_ptr<const reference::DeltaLevels> levels_;  ///< With the reference form.
};

/// The recurrent states of the sequences that are being sampled, for every layer. It takes memory only once it is used.
class StateCache {
 public:
  /// A layer without a gated delta net has no heads in `layers`.
  StateCache(const std::vector<DeltaShape>& layers, Index slots, const at::TensorOptions& options);

  /// These are as in KvCache. Only responses may be padded, since a prompt must come before its responses.
  void prepare(std::span<const CachedSegment> segments);
  void prepare_padded(std::span<const CachedSegment> segments, Index rows);
  void release();

  /// While it is set, the padded pass that was last prepared leaves every state as it is, and so can be run again.
  void set_dry_run(bool dry);

  /// Takes each segment's state through its rows, and gives [rows, value_width]. With the CPU kernels a row's result is
  /// the same bit for bit however its sequence was cut into segments.
  at::Tensor advance(Index layer, const DeltaInput& input);

 private:
  using Form = std::variant<cpu::SlotCache, reference::StateCache>;

  static Form choose_form(const std::vector<DeltaShape>& layers, Index slots, const at::TensorOptions& options);

  Form form_;
};

}  // namespace troupe
