#include "engines/algorithms/loss_outputs.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/tensor.h>

#include <span>

#include "engines/algorithms/loss.h"
#include "engines/algorithms/loss_registry.h"
#include "engines/ops/common/autograd.h"

namespace troupe {
namespace {

class RecordingLoss final : public Loss {
 public:
  RecordingLoss(const Loss& loss, Tensors& outputs, Tensors& candidates)
      : loss_(&loss), outputs_(&outputs), candidates_(&candidates) {}

  [[nodiscard]] LossOutput evaluate(const LossInput& input) const override {
    outputs_->push_back(input.outputs.detach());
    if (input.candidates.defined()) candidates_->push_back(input.candidates.detach().flatten());
    return loss_->evaluate(input);
  }

  [[nodiscard]] bool separates_by_token() const override { return loss_->separates_by_token(); }

 private:
  const Loss* loss_;
  Tensors* outputs_;
  Tensors* candidates_;
};

at::Tensor tensor_of(const std::vector<float>& values) {
  return at::tensor(at::ArrayRef<float>(values), at::TensorOptions(at::kCPU).dtype(at::kFloat));
}

std::vector<float> last_values(const Tensors& parts, std::size_t count) {
  if (parts.empty()) return {};
  const at::Tensor host = at::cat(parts).to(at::kCPU, at::kFloat);
  const std::span all(host.const_data_ptr<float>(), host.numel());
  const std::span last = all.last(std::min(count, all.size()));
  return {last.begin(), last.end()};
}

}  // namespace

BatchOutputs record_outputs(const Loss& loss, const TrainingBatch& batch,
                            const std::function<void(const Loss&)>& accumulate) {
  Tensors outputs;
  Tensors candidates;
  accumulate(RecordingLoss(loss, outputs, candidates));
  std::size_t tokens = 0;
  std::size_t ids = 0;
  for (const TrainingGroup& group : batch.groups) {
    for (const TrainingResponse& response : group.responses) {
      tokens += response.tokens.size();
      ids += response.candidates.ids.size();
    }
  }
  // A trainer that ran out of memory has begun the batch again.
  return {.outputs = last_values(outputs, tokens), .candidates = last_values(candidates, ids)};
}

std::vector<float> token_losses(const LossSettings& settings, const TrainingBatch& batch, const BatchOutputs& scored) {
  if (scored.outputs.empty()) return {};
  const auto append = [](std::vector<float>& all, const std::vector<float>& part) {
    all.insert(all.end(), part.begin(), part.end());
  };
  LossInput input{.outputs = tensor_of(scored.outputs)};
  std::vector<float> weights;
  std::map<std::string, std::vector<float>> columns;
  std::map<std::string, std::vector<float>> of_candidates;
  for (const TrainingGroup& group : batch.groups) {
    for (const TrainingResponse& response : group.responses) {
      input.lengths.push_back(std::ssize(response.tokens));
      append(weights, response.weights);
      for (const auto& [name, values] : response.columns) append(columns[name], values);
      for (const auto& [name, values] : response.candidates.columns) append(of_candidates[name], values);
    }
  }
  const std::int64_t rows = std::ssize(weights);
  input.weights = tensor_of(weights).requires_grad_();
  for (const auto& [name, values] : columns) input.columns[name] = tensor_of(values);
  for (const auto& [name, values] : of_candidates) input.columns[name] = tensor_of(values).view({rows, -1});
  if (!scored.candidates.empty()) input.candidates = tensor_of(scored.candidates).view({rows, -1});

  // A loss is linear in the weights, so its gradient by them is each token's term.
  const at::Tensor loss = losses().make(settings.name, settings)->evaluate(input).loss;
  run_backward({loss}, {at::ones_like(loss)});
  return last_values({input.weights.grad().mul(input.weights.detach())}, weights.size());
}

}  // namespace troupe
