#pragma once

#include <memory>
#include <variant>

#include "engines/ops/cpu/cpu_ops.h"
#include "engines/ops/cuda/paged_cache.h"
#include "engines/ops/reference/gathering_cache.h"
#include "engines/ops/reference/reference_ops.h"

namespace troupe {

/// Differentiable attention over segments that cover the rows in order. The constructor copies the segments' metadata
/// to the device, once for all layers. Copies are cheap.
class PackedAttention {
 public:
  /// `type` is for the CPU kernels, whose tensors are in fp32 whatever they compute in.
  PackedAttention(const std::vector<Segment>& segments, const at::TensorOptions& options,
                  ComputeType type = ComputeType::fp32);

  /// Gives [the segments' rows, query_width]. Any rows before the first segment serve only as a prefix.
  at::Tensor operator()(const AttentionInput& input) const;

 private:
  const CpuKernels* kernels_;
  std::shared_ptr<const std::vector<Segment>> segments_;  ///< With the CPU kernels.
  std::shared_ptr<const reference::GatherPlan> plan_;     ///< With the reference form.
};

/// The keys and values of every layer, in pages. It takes memory only once it is used.
class KvCache {
 public:
  /// A layer without attention has no heads in `layers`. `type` is as for PackedAttention.
  KvCache(const std::vector<KvSpec>& layers, Index pages, const at::TensorOptions& options,
          ComputeType type = ComputeType::fp32);

  /// Copies the metadata of the next pass's segments to the device. The segments must outlive that pass.
  void prepare(std::span<const CachedSegment> segments);

  /// Whether a pass can go into a CUDA graph, and so whether `prepare_padded` may be called.
  [[nodiscard]] bool suits_graphs() const { return std::holds_alternative<cuda::PagedCache>(form_); }

  /// As `prepare`, for segments of one row that padding follows up to `rows`. All such passes of that many rows make
  /// the same launches at the same addresses, until `release`.
  void prepare_padded(std::span<const CachedSegment> segments, Index rows);

  /// Stores the segments' keys and values, and then attends, so a segment may read a prefix that arrives with it.
  /// With the CPU kernels a row's result is the same bit for bit however its sequence was cut into segments,
  /// and the same as PackedAttention's.
  at::Tensor attend(Index layer, const AttentionInput& input);

  /// Frees the cache's memory, for a trainer in the same process to use meanwhile. No page may be in use.
  void release();

 private:
  using Form = std::variant<cpu::PagedCache, cuda::PagedCache, reference::GatheringCache>;

  static Form choose_form(const std::vector<KvSpec>& layers, Index pages, const at::TensorOptions& options,
                          ComputeType type);

  Form form_;
};

}  // namespace troupe
