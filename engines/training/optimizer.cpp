#include "engines/training/optimizer.h"

#include <ATen/ops/zeros_like.h>

#include <cmath>

namespace troupe {
namespace {

at::Tensor zeros(const at::Tensor& parameter) {
  return at::zeros_like(parameter);
}

}  // namespace

Optimizer::Optimizer(const ModelWeights& parameters, ModelWeights first, ModelWeights second, std::int64_t steps)
    : first_(std::move(first)), second_(std::move(second)), steps_(steps) {
  const std::vector<at::Tensor> firsts = first_.tensors();
  const std::vector<at::Tensor> seconds = second_.tensors();
  for (const at::Tensor& parameter : parameters.tensors()) {
    parameter.requires_grad_().mutable_grad() = zeros(parameter);
    states_.push_back({.parameter = parameter, .first = firsts[states_.size()], .second = seconds[states_.size()]});
  }
}

Optimizer::Optimizer(const ModelWeights& parameters)
    : Optimizer(parameters, parameters.map(zeros), parameters.map(zeros), 0) {}

void Optimizer::recycle_old_weights() {
  for (std::size_t index = 0; index < old_weights_.size(); ++index) {
    const at::Tensor& old = old_weights_[index];
    at::Tensor& gradient = states_[index].parameter.mutable_grad();
    if (!gradient.defined() && old.storage().unique()) gradient = old.zero_();
  }
  old_weights_.clear();
}

StepResult Optimizer::step(const StepRequest& request, bool loss_is_finite) {
  recycle_old_weights();
  // A step with every token masked has nothing to divide.
  const double scale = request.denominator > 0 ? 1 / request.denominator : 1;
  const double norm = gradient_norm(states_) * scale;
  if (!std::isfinite(norm) || !loss_is_finite) {
    for (const AdamState& state : states_) state.parameter.mutable_grad().reset();
    return {.grad_norm = norm, .applied = false};
  }
  const double limit = request.optimizer.grad_clip;
  const double clip = limit > 0 ? std::min(1.0, limit / (norm + 1e-6)) : 1.0;
  for (const AdamState& state : states_) old_weights_.push_back(state.parameter.variable_data());
  adamw_update(states_, request.optimizer, ++steps_, scale * clip);
  return {.grad_norm = norm, .applied = true};
}

TrainerState Optimizer::state() const {
  const auto copy = [](const ModelWeights& moments) {
    return std::make_shared<ModelWeights>(moments.map([](const at::Tensor& moment) { return moment.clone(); }));
  };
  return {.first_moments = copy(first_), .second_moments = copy(second_), .updates = steps_};
}

}  // namespace troupe
