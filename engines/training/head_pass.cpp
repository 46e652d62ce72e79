#include "engines/training/head_pass.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <iterator>
#include <set>
#include <utility>

#include "engines/ops/common/autograd.h"
#include "engines/ops/common/tensors.h"
#include "engines/ops/cuda/backend.h"
#include "engines/training/head_chunks.h"
#include "messages/training.h"

namespace troupe {
namespace {

/// The responses' weights and columns end to end. Whatever a masked token held, NaN included, becomes 0.
LossInput gather_columns(const MicroBatch& micro, at::Device device) {
  std::vector<float> weights;
  std::map<std::string, std::vector<float>> columns;
  std::map<std::string, std::vector<float>> of_candidates;
  LossInput input;
  for (const TrainingResponse* response : micro.responses) {
    const std::size_t length = response->tokens.size();
    input.lengths.push_back(static_cast<Index>(length));
    weights.insert(weights.end(), response->weights.begin(), response->weights.end());
    for (const auto& [name, values] : response->columns) {
      for (std::size_t at = 0; at < length; ++at) columns[name].push_back(response->weights[at] != 0 ? values[at] : 0);
    }
    for (const auto& [name, values] : response->candidates.columns) {
      std::ranges::copy(values, std::back_inserter(of_candidates[name]));
    }
  }
  input.weights = to_tensor(weights, device);
  for (const auto& [name, values] : columns) input.columns[name] = to_tensor(values, device);
  for (const auto& [name, values] : of_candidates) {
    const at::Tensor masked = input.weights.eq(0).unsqueeze(1);
    input.columns[name] = to_tensor(values, device).view({std::ssize(weights), -1}).masked_fill(masked, 0);
  }
  return input;
}

/// The loss's gradient by the input's outputs, entropy and candidates, which are leaves.
TokenScores differentiate(const Loss& loss, LossInput input, LossRecord& record) {
  input.totals = &record.unread;
  const LossOutput output = loss.evaluate(input);
  run_backward({output.loss}, {at::ones_like(output.loss)});
  record.unread.add(total::loss, output.loss);
  record.totals[total::tokens] += static_cast<double>(input.unmasked.numel());
  if (input.entropy.defined())
    record.unread.add(total::entropy, input.entropy.detach().index_select(0, input.unmasked));
  for (const auto& [name, sum] : output.totals) record.totals[name] += sum;
  record.chunk_rows.push_back(input.outputs.numel());
  const auto gradient = [](const at::Tensor& leaf) { return leaf.defined() ? leaf.grad() : leaf; };
  return record.gradients.emplace_back(TokenScores{
      .logprobs = input.outputs.grad(), .entropy = gradient(input.entropy), .candidates = gradient(input.candidates)});
}

Index chunk_logits_for(const Transformer& transformer) {
  const at::TensorOptions& options = transformer.options();
  if (options.device().is_cpu()) return cpu_chunk_logits;
  const bool fused = transformer.tp().is_alone() && cuda::backend_for(cuda::Fused::scores, options) != nullptr;
  return fused ? fused_chunk_bytes / static_cast<Index>(options.dtype().itemsize()) : gpu_chunk_logits;
}

at::Tensor as_leaf(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.detach().requires_grad_() : tensor;
}

at::Tensor leaf_gradient(const at::Tensor& leaf) {
  return leaf.grad().defined() ? leaf.grad() : at::zeros_like(leaf);
}

}  // namespace

HeadPass::HeadPass(const Transformer& transformer, const WeightProvider& weights, const MicroBatch& micro,
                   const TrainingBatch& batch, const at::Tensor& hidden)
    : transformer_(transformer), weights_(weights), micro_(micro), batch_(batch), hidden_(hidden.detach()) {
  std::vector<std::int64_t> candidates;
  for (const TrainingResponse* response : micro.responses) {
    candidates.insert(candidates.end(), response->candidates.ids.begin(), response->candidates.ids.end());
    const auto given = response->columns.find(column::targets);
    for (std::size_t at = 0; at < response->tokens.size(); ++at) {
      if (at < response->weights.size() && response->weights[at] != 0) unmasked_.push_back(std::ssize(targets_));
      const bool is_own = given == response->columns.end();
      targets_.push_back({.token = is_own ? response->tokens[at] : static_cast<Token>(given->second[at])});
      if (!response->kept.empty()) targets_.back().kept = response->kept.at(at);
    }
  }
  const Index rows = hidden.size(0);
  if (!candidates.empty()) candidates_ = to_tensor(candidates, hidden.device()).view({rows, -1});
  const ModelLayout& layout = transformer.layout();
  const Index outputs = transformer.tp().place().largest_part(layout.rows(layout.head));
  most_rows_ = chunk_logits_for(transformer) / outputs;
  const Index step = ceil_div(rows, ceil_div(rows * outputs, chunk_logits_for(transformer)));
  for (Index first = 0; first < rows; first += step) {
    chunks_.push_back({.first = first, .rows = std::min(step, rows - first)});
  }
}

HeadScores HeadPass::scores_of(Chunk chunk) const {
  const TensorParallel& tp = transformer_.tp();
  return {.tp = tp,
          .first_id = tp.place().part_of(transformer_.layout().architecture.vocabulary).first,
          .targets = std::span(targets_).subspan(chunk.first, chunk.rows),
          .temperature = batch_.temperature};
}

TokenScores HeadPass::score(const at::Tensor& out, Chunk chunk) const {
  if (transformer_.layout().head_kind == Head::value) return {.logprobs = out.squeeze(1)};
  return scores_of(chunk).score(out, chunk.of(candidates_));
}

TokenScores HeadPass::outputs(Likeliest* likeliest) const {
  const c10::AutoGradMode off(false);
  std::vector<TokenScores> parts;
  for (const Chunk chunk : chunks_) {
    const at::Tensor out = transformer_.head(weights_, chunk.of(hidden_));
    parts.push_back(score(out, chunk));
    if (likeliest == nullptr) continue;
    likeliest->continue_at(chunk.first, scores_of(chunk).likeliest(out, parts.back().logprobs, likeliest->width));
  }
  const auto joined = [&](at::Tensor TokenScores::* member) {
    Tensors tensors(parts.size());
    std::ranges::transform(parts, tensors.begin(), member);
    return tensors.front().defined() ? at::cat(tensors) : at::Tensor();
  };
  return {.logprobs = joined(&TokenScores::logprobs),
          .entropy = joined(&TokenScores::entropy),
          .candidates = joined(&TokenScores::candidates)};
}

void HeadPass::forward(Index likeliest, ForwardResult& result) const {
  Likeliest top{.width = static_cast<std::int32_t>(likeliest)};
  const TokenScores scores = outputs(likeliest > 0 ? &top : nullptr);
  const auto by_response = [this](const at::Tensor& all, std::vector<std::vector<float>>& lists) {
    const at::Tensor host = all.to(at::kCPU, at::kFloat).contiguous();
    const float* next = floats(host);
    for (const TrainingResponse* response : micro_.responses) {
      const float* const end = next + std::ssize(response->tokens) * (host.numel() / host.size(0));
      lists.emplace_back(std::exchange(next, end), end);
    }
  };
  by_response(scores.logprobs, result.outputs);
  if (scores.candidates.defined()) by_response(scores.candidates, result.candidates);
  if (likeliest == 0) return;
  std::size_t first = 0;
  for (const TrainingResponse* response : micro_.responses) {
    result.likeliest.push_back(top.slice(first, response->tokens.size()));
    first += response->tokens.size();
  }
}

LossInput HeadPass::loss_input(Chunk chunk, const LossInput& whole, const TokenScores& scores) const {
  LossInput part{.outputs = as_leaf(scores.logprobs),
                 .entropy = as_leaf(scores.entropy),
                 .weights = chunk.of(whole.weights),
                 .candidates = as_leaf(scores.candidates)};
  std::vector<std::int64_t> places(std::ranges::lower_bound(unmasked_, chunk.first),
                                   std::ranges::lower_bound(unmasked_, chunk.first + chunk.rows));
  for (std::int64_t& place : places) place -= chunk.first;
  part.unmasked = to_tensor(places, hidden_.device());
  for (const auto& [name, values] : whole.columns) part.columns[name] = chunk.of(values);
  Index first = 0;
  for (const Index length : whole.lengths) {
    const Index inside = std::min(first + length, chunk.first + chunk.rows) - std::max(first, chunk.first);
    if (inside > 0) part.lengths.push_back(inside);
    first += length;
  }
  return part;
}

std::vector<HeadPass::Chunk> HeadPass::whole_group_chunks() const {
  std::set<const TrainingResponse*> lasts;
  for (const TrainingGroup& group : batch_.groups) {
    if (!group.responses.empty()) lasts.insert(&group.responses.back());
  }
  std::vector<Chunk> chunks{{.first = 0, .rows = 0}};
  Index rows = 0;
  for (const TrainingResponse* response : micro_.responses) {
    rows += std::ssize(response->tokens);
    if (!lasts.contains(response)) continue;
    if (rows > most_rows_) return {};
    const Chunk last = chunks.back();
    if (last.rows + rows > most_rows_) chunks.push_back({.first = last.first + last.rows, .rows = 0});
    chunks.back().rows += std::exchange(rows, 0);
  }
  return chunks;
}

at::Tensor HeadPass::backward_by_chunk(const std::vector<Chunk>& chunks,
                                       const std::function<TokenScores(Chunk, const TokenScores&)>& gradient) const {
  Tensors gradients;
  for (const Chunk chunk : chunks) {
    const at::Tensor hidden = as_leaf(chunk.of(hidden_));
    const TokenScores scores = score(transformer_.head(weights_, hidden), chunk);
    const TokenScores by_scores = gradient(chunk, scores);
    run_backward({scores.logprobs, scores.entropy, scores.candidates},
                 {by_scores.logprobs, by_scores.entropy, by_scores.candidates});
    gradients.push_back(leaf_gradient(hidden));
  }
  return at::cat(gradients);
}

at::Tensor HeadPass::backward(const Loss& loss, LossRecord& record) const {
  const LossInput columns = gather_columns(micro_, hidden_.device());
  const auto by_chunk = [&](Chunk chunk, const TokenScores& scores) {
    return differentiate(loss, loss_input(chunk, columns, scores), record);
  };
  if (loss.separates_by_token() || chunks_.size() == 1) return backward_by_chunk(chunks_, by_chunk);
  if (const std::vector<Chunk> whole = batch_.whole_groups ? whole_group_chunks() : std::vector<Chunk>();
      !whole.empty()) {
    return backward_by_chunk(whole, by_chunk);
  }
  // The loss needs whole responses, so the head runs once for its input and again for its gradient.
  const TokenScores all =
      differentiate(loss, loss_input({.first = 0, .rows = hidden_.size(0)}, columns, outputs()), record);
  return backward_by_chunk(chunks_, [&](Chunk chunk, const TokenScores& /*scores*/) {
    return TokenScores{
        .logprobs = chunk.of(all.logprobs), .entropy = chunk.of(all.entropy), .candidates = chunk.of(all.candidates)};
  });
}

}  // namespace troupe
