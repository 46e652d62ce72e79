#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engines/ops/common/expert_operands.h"
#include "engines/ops/common/operands.h"
#include "engines/ops/common/ragged_batch.h"
#include "messages/training.h"

/// Every operation in ATen, which runs on any device and in any type. The headers of engines/ops say what each does.
namespace troupe::reference {

/// An AddProduct that rounds the product to its operands' type first.
void add_rounded_product(const at::Tensor& sum, const at::Tensor& left, const at::Tensor& right);

at::Tensor linear(const at::Tensor& input, const LinearWeights& layer, const Remake& remake_input,
                  AddProduct add_product = add_rounded_product);
at::Tensor embed(const at::Tensor& ids, const at::Tensor& table, at::ScalarType type);

at::Tensor normalize(const at::Tensor& input, const LinearWeights& layer, NormKind kind);
at::Tensor normalize_heads(const at::Tensor& qkv, HeadShape shape, const LinearWeights& queries,
                           const LinearWeights& keys, NormKind kind);
Normed add_norm(const at::Tensor& residual, const at::Tensor& delta, const LinearWeights& layer, NormKind kind);
at::Tensor activate(const at::Tensor& input, Activation kind);
at::Tensor gated(const at::Tensor& values, const at::Tensor& gates, GateKind kind);

/// Sorts the rows by expert, and multiplies with `_grouped_mm`.
at::Tensor mix_experts(const ExpertInput& input);
/// The same result without a gradient, by giving every row to every expert. For a decode step's few rows that takes
/// little longer than reading the weights.
at::Tensor mix_every_expert(const ExpertInput& input);

/// Applies QK-norm and RoPE.
RotatedHeads rotate_heads(const AttentionInput& input);

/// A RaggedAttention, with one masked call for each sequence.
at::Tensor ragged_attention(const SplitHeads& heads, const RaggedBatch& batch, Index window);

/// Gives each segment a copy of its prefix's keys and values, which makes a ragged batch of them.
struct GatherPlan {
  GatherPlan(const std::vector<Segment>& segments, at::Device device, RaggedAttention kernel);

  Index first_row;
  RaggedBatch batch;
  at::Tensor key_rows;
  RaggedAttention attend;
};

/// If the gathered keys number more than `kept_copies_per_row` times the input's rows, they are not kept, and the
/// backward pass recomputes the attention.
at::Tensor packed_attention(const AttentionInput& input, const RotatedHeads& all,
                            const std::shared_ptr<const GatherPlan>& plan);

/// Samples on the logits' device, and then reads all the results at once, so that it synchronises with a GPU only once.
std::vector<DrawnToken> draw_tokens(const at::Tensor& logits, std::span<const TokenDraw> draws);

TokenScores score_tokens(const at::Tensor& logits, std::span<const Target> targets, double temperature);

// The steps of score_tokens, for logits that may be one tensor-parallel shard of the vocabulary.

/// [rows, 1]
at::Tensor target_ids(std::span<const Target> targets, at::Device device);

/// True for each logit whose id was not kept; undefined if all were.
at::Tensor dropped_ids(const at::Tensor& logits, std::span<const Target> targets, std::int64_t first_id = 0);

/// logits / temperature in fp32, and minus infinity where they are dropped.
at::Tensor tempered(const at::Tensor& logits, const at::Tensor& dropped, double temperature);

double sum_of_squares(const std::vector<at::Tensor>& tensors);

/// Updates the first few states in one fused call, and returns how many. It leaves the new weights in their gradients.
std::size_t adamw_update(std::span<const AdamState> states, const OptimizerSettings& settings, std::int64_t step,
                         double gradient_scale);

}  // namespace troupe::reference
