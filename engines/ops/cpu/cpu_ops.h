#pragma once

#include <span>
#include <vector>

#include "engines/devices/placement.h"
#include "engines/ops/common/expert_operands.h"
#include "engines/ops/common/operands.h"
#include "engines/ops/cpu/buffer.h"
#include "engines/ops/cpu/cpu_kernels.h"
#include "engines/ops/cpu/matrix_product.h"
#include "messages/training.h"

/// The operations on Troupe's own kernels, for contiguous fp32 tensors on a CPU. A row's result depends neither on its
/// batch nor on the number of threads. The headers of engines/ops say what each does.
namespace troupe::cpu {

/// The kernels for such tensors, or null if the reference form must run.
const CpuKernels* kernels_for(const at::TensorOptions& options, ComputeType type = ComputeType::fp32);
inline const CpuKernels* kernels_for(const at::Tensor& tensor) {
  return kernels_for(tensor.options());
}

/// Packs a dense matrix if the kernels can use it, and leaves anything else as it is.
LinearWeights packed(const LinearWeights& layer, ComputeType type = ComputeType::fp32);
/// A packed matrix, as the products take it.
PackedWeight weight_of(const LinearWeights& layer);
/// Whether it is a matrix in fp32 that was packed for bf16.
bool rounds_at_each_use(const LinearWeights& layer);
/// Such a matrix in bf16, which gives the same results from half the bytes, and does not train. It is kept in the
/// layer's casts, if it has them. Anything else is left as it is.
LinearWeights narrowed(LinearWeights layer);
/// As weight_of, but from the layer's cast if it keeps one.
PackedWeight operand_of(const LinearWeights& layer);
/// Adds the 8-bit form of a packed matrix, for inference.
LinearWeights with_quantized(LinearWeights layer);

/// These two take a packed matrix.
at::Tensor linear(const at::Tensor& input, const LinearWeights& layer, Remake remake_input);
at::Tensor embed(const at::Tensor& ids, const LinearWeights& table);

at::Tensor normalize(const CpuKernels& kernels, const at::Tensor& input, const LinearWeights& layer, NormKind kind);
at::Tensor normalize_heads(const CpuKernels& kernels, const at::Tensor& qkv, HeadShape shape,
                           const LinearWeights& queries, const LinearWeights& keys, NormKind kind);
Normed add_norm(const CpuKernels& kernels, const at::Tensor& residual, const at::Tensor& delta,
                const LinearWeights& layer, NormKind kind);
at::Tensor activate(const CpuKernels& kernels, const at::Tensor& input, Activation kind);
at::Tensor gated(const CpuKernels& kernels, const at::Tensor& values, const at::Tensor& given_gates, GateKind kind);

/// It takes packed matrices.
at::Tensor mix_experts(const ExpertInput& input);

at::Tensor packed_attention(const CpuKernels& kernels, const AttentionInput& input,
                            const std::vector<Segment>& segments);

/// The CPU's form of KvCache. A page takes memory when it is first used. A response's page gives back the part for the
/// sliding-window layers once it lies outside their windows. A prompt's does not, since later requests may share it.
class PagedCache {
 public:
  PagedCache(const CpuKernels& kernels, const std::vector<KvSpec>& layers);

  /// These three are documented in KvCache.
  void prepare(std::span<const CachedSegment> segments);
  at::Tensor attend(Index layer, const AttentionInput& input);
  void release();

  [[nodiscard]] const CpuKernels& kernels() const { return *kernels_; }
  [[nodiscard]] Index bytes_in_use() const;

 private:
  /// The part of every page that holds some of the layers.
  struct Part {
    Index numbers = 0;
    std::vector<Buffer> pages;
  };
  struct Place {
    bool sliding;
    Index offset;
  };

  [[nodiscard]] Index floats_in(const Part& part) const { return kernels_->bf16 ? part.numbers / 2 : part.numbers; }
  void free_unseen(const CachedSegment& response);

  const CpuKernels* kernels_;
  Part full_;
  Part sliding_;
  KvSpec widest_window_;
  std::vector<Place> layers_;
  std::span<const CachedSegment> segments_;
};

std::vector<DrawnToken> draw_tokens(const CpuKernels& kernels, const at::Tensor& logits,
                                    std::span<const TokenDraw> draws);
TopLogits top_logits(const CpuKernels& kernels, const at::Tensor& logits, Index count);
TokenScores score_tokens(const CpuKernels& kernels, const at::Tensor& logits, std::span<const Target> targets,
                         double temperature);

double sum_of_squares(const CpuKernels& kernels, const at::Tensor& tensor);
/// Leaves the new weights in the gradient's memory.
void adamw_update(const CpuKernels& kernels, const AdamState& state, const OptimizerSettings& settings,
                  std::int64_t step, double gradient_scale);

}  // namespace troupe::cpu
