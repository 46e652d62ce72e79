#include "engines/algorithms/loss_outputs.h"

#include <ATen/ops/tensor.h>

#include <utility>

#include "engines/algorithms/loss.h"
#include "engines/algorithms/loss_registry.h"

namespace troupe {
namespace {

class RecordingLoss final : public Loss {
 public:
  RecordingLoss(std::shared_ptr<const Loss> loss, std::vector<float>& outputs)
      : loss_(std::move(loss)), outputs_(&outputs) {}

  [[nodiscard]] LossOutput evaluate(const LossInput& input) const override {
    const at::Tensor outputs = input.outputs.detach().to(at::kCPU, at::kFloat).contiguous();
    const auto* const first = outputs.const_data_ptr<float>();
    outputs_->insert(outputs_->end(), first, first + outputs.numel());
    return loss_->evaluate(input);
  }

  [[nodiscard]] bool separates_by_token() const override { return loss_->separates_by_token(); }

 private:
  std::shared_ptr<const Loss> loss_;
  std::vector<float>* outputs_;
};

at::Tensor tensor_of(std::span<const float> values) {
  return at::tensor(at::ArrayRef<float>(values.data(), values.size()), at::TensorOptions(at::kCPU).dtype(at::kFloat));
}

}  // namespace

std::shared_ptr<Loss> recording_outputs(std::shared_ptr<const Loss> loss, std::vector<float>& outputs) {
  return std::make_shared<RecordingLoss>(std::move(loss), outputs);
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
