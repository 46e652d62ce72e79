#pragma once

#include <cstdint>

#include "engines/ops/common/basics.h"

/// The arguments of Troupe's GPU kernels. Tensors are contiguous, and a `void` pointer is to values of the compute
/// type. Nothing here needs LibTorch or CUDA.
namespace troupe::cuda {

struct Queue {
  bool bf16 = false;       ///< Otherwise the compute type is fp32.
  void* stream = nullptr;  ///< A cudaStream_t.
};

/// A backward pass sums a norm's weight gradient over this many rows at a time, and so needs no atomics.
inline constexpr Index rows_per_partial_sum = 8;

/// RMSNorm's gain is `weight + offset`.
struct Gain {
  const void* weight = nullptr;
  float offset = 0;
  float eps = 0;
};

struct NormArgs {
  Index rows, width;
  Gain gain;
  const void* input;
  const void* delta;  ///< If set, `sum` gets input + delta, and that is normalised.
  void* sum;
  void* normed;
};

struct NormBackwardArgs {
  Index rows, width;
  Gain gain;
  const void* sum;
  const void* d_normed;
  const void* d_sum;  ///< May be null.
  void* d_input;
  float* d_gain;  ///< [partial sums, width]; null if the weight is frozen.
};

/// A fused projection, with the norm and RoPE that its query and key heads get.
struct Heads {
  Index rows;
  int heads, kv_heads, head_dim;
  const void* qkv;
  Gain query_gain, key_gain;  ///< Without a weight there is no norm.
  const float* cos_sin;       ///< [rows, rotated_dims]
  int rotated_dims;
  bool interleaved;
};

struct HeadsArgs {
  Heads input;
  void* queries;              ///< [rows, heads, head_dim]
  void* kv;                   ///< [slots, 2, kv_heads, head_dim]
  const std::int32_t* slots;  ///< For each row, negative for padding. Null gives row r slot r.
};

struct HeadsBackwardArgs {
  Heads input;
  const void* d_queries;
  const void* d_kv;
  void* d_qkv;
  float* d_gains;  ///< [partial sums, heads + kv_heads, head_dim]; null if no norm trains.
};

struct ActivationArgs {
  Index rows, width;  ///< Of the output.
  Activation kind;
  const void* input;
  const void* d_output;  ///< If set, `result` gets the input's gradient in place of the output.
  void* result;
};

struct ScoreArgs {
  Index rows, vocabulary;
  float scale;  ///< 1 / temperature
  void* logits;
  const std::int32_t* targets;
  const std::int32_t* kept_starts;  ///< [rows + 1], into `kept_ids`. A row without any has the whole vocabulary.
  const std::int32_t* kept_ids;
  float* kept_logits;  ///< The forward pass fills this and `summaries` for the backward pass.
  float* summaries;    ///< [rows, 3]
  float* logprobs;     ///< The backward pass reads its gradient here, or takes null for zero. So for `entropy`.
  float* entropy;
};

struct DrawSettings {
  double row, temperature, top_k, top_p, uniform;
};

struct DrawArgs {
  Index draws;
  int vocabulary;
  const void* logits;
  const DrawSettings* settings;
  /// For each draw: the token, the bits of its log-probability, and `kept_words` words with a bit for each kept id.
  std::int32_t* results;
  int kept_words;
};

/// Joins attention outputs over separate parts of the keys.
struct MergeArgs {
  Index rows;
  int heads, head_dim;
  const void* parts;                ///< [parts, heads, head_dim]
  const float* log2_masses;         ///< [parts, heads]
  const std::int32_t* part_starts;  ///< [rows + 1], into `part_ids`
  const std::int32_t* part_ids;
  void* output;
};

struct Launchers {
  void (*norm)(const NormArgs&, Queue);
  void (*norm_backward)(const NormBackwardArgs&, Queue);
  void (*heads)(const HeadsArgs&, Queue);
  void (*heads_backward)(const HeadsBackwardArgs&, Queue);
  void (*activation)(const ActivationArgs&, Queue);
  void (*score)(const ScoreArgs&, Queue);
  void (*score_backward)(const ScoreArgs&, Queue);  ///< Writes the gradient over the logits.
  void (*draw)(const DrawArgs&, Queue);
  void (*merge)(const MergeArgs&, Queue);
};

/// kernels.cu defines the first when nvcc compiles it, and the second when the tests compile it for the host.
namespace device {
const Launchers& launchers();
}  // namespace device
namespace host {
const Launchers& launchers();
}  // namespace host

}  // namespace troupe::cuda
