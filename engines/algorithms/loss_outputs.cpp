#include "engines/algorithms/loss_outputs.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>

#include "engines/algorithms/loss.h"
#include "engines/algorithms/loss_registry.h"

namespace troupe {
namespace {

class RecordingLoss final : public Loss {
 public:
  RecordingLoss(const Loss& loss, std::vector<at::Tensor>& outputs) : loss_(&loss), outputs_(&outputs) {}

  [[nodiscard]] LossOutput evaluate(const LossInput& input) const override {
    outputs_->push_back(input.outputs.detach());
    return loss_->evaluate(input);
  }

  [[nodiscard]] bool separates_by_token() const override { return loss_->separates_by_token(); }

 private:
  const Loss* loss_;
  std::vector<at::Tensor>* outputs_;
};

at::Tensor tensor_of(std::span<const float> values) {
  return at::tensor(at::ArrayRef<float>(values.data(), values.size()), at::TensorOptions(at::kCPU).dtype(at::kFloat));
}

}  // namespace

std::vector<float> record_outputs(const Loss& loss, const TrainingBatch& batch,
                                  const std::function<void(const Loss&)>& accumulate) {
  std::vector<at::Tensor> parts;
  accumulate(RecordingLoss(loss, parts));
  if (parts.empty()) return {};
  std::size_t tokens = 0;
  for (const TrainingGroup& group : batch.groups) {
    for (const TrainingResponse& response : group.responses) tokens += response.tokens.size();
  }
  const at::Tensor host = at::cat(parts).to(at::kCPU, at::kFloat);
  // A trainer that ran out of memory has begun the batch again.
  const std::span all(host.const_data_ptr<float>(), host.numel());
  const std::span last = all.last(std::min(tokens, all.size()));
  return {last.begin(), last.end()};
}

double loss_of_outputs(const LossSettings& settings, const TrainingBatch& batch, std::span<const float> outputs) {
  const std::shared_ptr<const Loss> loss = losses().make(settings.name, settings);
  double sum = 0;
  for (const TrainingGroup& group : batch.groups) {
    for (const TrainingResponse& response : group.responses) {
      LossInput input{.outputs = tensor_of(outputs.first(response.tokens.size())),
                      .weights = tensor_of(response.weights),
                      .lengths = {std::ssize(response.tokens)}};
      for (const auto& [name, values] : response.columns) input.columns[name] = tensor_of(values);
      sum += loss->evaluate(input).loss.item<double>();
      outputs = outputs.subspan(response.tokens.size());
    }
  }
  return sum;
}

}  // namespace troupe
