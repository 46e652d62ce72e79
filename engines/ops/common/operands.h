#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engines/ops/common/shapes.h"
#include "engines/ops/common/tensors.h"
#include "messages/sampling.h"

/// The operands and results of operations, for the CPU kernels, CUDA and the reference form alike.
namespace troupe {

class QuantizedWeight;
struct LowRank;
struct CpuKernels;

struct CastWeights {
  at::Tensor weight;
  at::Tensor bias;
};

/// The parameters of a projection [out, in], an embedding table or a norm. A packed matrix goes to the CPU
/// kernels, and any other to the reference form.
struct LinearWeights {
  at::Tensor weight;
  at::Tensor bias;  ///< May be undefined.
  /// If set, `weight` holds a PackedWeight of `packed_rows` outputs. So do its gradient and the optimiser's moments,
  /// and a trainer and a generator can share the very same tensor.
  const CpuKernels* packed_by = nullptr;
  std::int64_t packed_rows = 0;
  std::shared_ptr<const QuantizedWeight> quantized;  ///< If set, matrix products use it. Embedding lookups do not.
  std::shared_ptr<const LowRank> low_rank;  ///< A LoRA update. Matrix products add it, and embedding lookups do not.
  /// If set, it keeps the parameters' copies in the compute type from their first use until their owner clears it.
  std::shared_ptr<CastWeights> casts;

  [[nodiscard]] std::int64_t rows() const { return packed_by != nullptr ? packed_rows : weight.size(0); }

  /// Without a gradient.
  [[nodiscard]] at::Tensor weight_in(at::ScalarType type) const { return cast(weight, &CastWeights::weight, type); }
  [[nodiscard]] at::Tensor bias_in(at::ScalarType type) const { return cast(bias, &CastWeights::bias, type); }

 private:
  [[nodiscard]] at::Tensor cast(const at::Tensor& tensor, at::Tensor CastWeights::* copy, at::ScalarType type) const {
    if (!tensor.defined()) return tensor;
    if (!casts || tensor.scalar_type() == type) return tensor.detach().to(type);
    at::Tensor& kept = (*casts).*copy;
    if (!kept.defined()) kept = cast_weights(tensor, type);
    return kept;
  }
};

/// LoRA: adds scale * up * down to some rows of a weight, without ever forming that product. Its matrices are packed if
/// the weight is.
struct LowRank {
  struct Part {
    LinearWeights up;  ///< [rows, rank]
    std::int64_t first_row = 0;
  };

  LinearWeights down;       ///< [parts * rank, in]: all parts read the same input, so they share one product.
  std::vector<Part> parts;  ///< In order of their rows.
  double scale = 1;

  [[nodiscard]] std::int64_t rank() const { return down.rows() / std::ssize(parts); }
};

/// Computes a product's input again for the backward pass, which then need not keep it.
using Remake = std::function<at::Tensor()>;

struct Normed {
  at::Tensor sum;
  at::Tensor normed;
};

/// QK-norm: each query head and each key head is normalised by itself. The weights must outlive any backward pass.
struct HeadNorm {
  const LinearWeights* queries;
  const LinearWeights* keys;
  NormKind kind;
};

/// Adds left^T right to an fp32 `sum`.
using AddProduct = void (*)(const at::Tensor& sum, const at::Tensor& left, const at::Tensor& right);

/// What attention over packed segments and attention over the KV cache have in common.
struct AttentionInput {
  HeadShape shape;
  at::Tensor qkv;  ///< [rows, qkv_width], before QK-norm and RoPE.
  /// Each row's RoPE cosines and then its sines, in fp32. Its width is the number of a head's leading dimensions that
  /// are rotated. It is undefined for a model without RoPE.
  at::Tensor rope_cos_sin;
  bool interleaved = false;  ///< Dimension 2i pairs with 2i + 1, instead of the first half with the second.
  Index window = 0;          ///< As in KvSpec.
  std::optional<HeadNorm> norm;

  [[nodiscard]] Index first_visible(Index position) const { return KvSpec{.window = window}.first_visible(position); }
};

/// One token to draw from a row of logits, by inverting the distribution at `uniform`.
struct TokenDraw {
  Index row = 0;
  const SamplingSettings* settings = nullptr;
  double uniform = 0;
  std::int32_t likeliest = 0;  ///< How many of the likeliest ids to report.
};

struct DrawnToken {
  Token token = 0;
  float logprob = 0;        ///< NaN if the logits were not finite.
  std::vector<Token> kept;  ///< The ids that top-k and top-p left, if either was on, in no particular order.
  Likeliest likeliest;
};

inline constexpr Token kept_word_bits = 32;

/// Reads a draw from the words that a device wrote: the token, the bits of its log-probability, and then any words
/// with a bit for each kept id. A bitmask has a fixed size, whereas a list's length would make the host wait.
DrawnToken read_drawn(std::span<const std::int32_t> words);

inline bool is_greedy(const SamplingSettings& settings) {
  return settings.temperature == 0;
}

inline bool is_truncated(const SamplingSettings& settings) {
  return !is_greedy(settings) && (settings.top_k > 0 || settings.top_p < 1);
}

/// The token to score in one row of logits, and the ids that it was drawn from; none means the whole vocabulary.
struct Target {
  Token token = 0;
  std::span<const Token> kept;
};

struct TokenScores {
  at::Tensor logprobs;
  at::Tensor entropy;
  at::Tensor candidates;  ///< [rows, width]: the log-probabilities of further ids, if any were asked for.
};

/// The largest logits of each row, the largest first: fp32 values and int64 ids, each [rows, count].
struct TopLogits {
  at::Tensor values;
  at::Tensor ids;
};

/// A parameter and its moments. A missing gradient counts as zero.
struct AdamState {
  at::Tensor parameter;
  at::Tensor first;
  at::Tensor second;
};

}  // namespace troupe
