#include "engines/training/optimizer.h"

#include <ATen/ops/zeros_like.h>

#include <cmath>
#include <utility>

#include "engines/training/mesh.h"

namespace troupe {
namespace {

at::Tensor zeros(const at::Tensor& parameter) {
  return at::zeros_like(parameter);
}

/// Moves the tensor in place: every handle to it sees the move, but tensors that only share its storage do not.
void move_to(at::Device device, const at::Tensor& tensor) {
  tensor.mutable_grad().reset();
  tensor.set_data(tensor.variable_data().to(device));
}

/// Copies the moment if a state that is still being saved shares its memory.
void unshare(const at::Tensor& moment) {
  if (!moment.storage().unique()) moment.set_data(moment.clone());
}

}  // namespace

Optimizer::Optimizer(const ModelWeights& parameters, Settings settings, ModelWeights first, ModelWeights second,
                     std::int64_t steps)
    : settings_(settings), first_(std::move(first)), second_(std::move(second)), steps_(steps) {
  const std::vector<at::Tensor> firsts = first_.tensors();
  const std::vector<at::Tensor> seconds = second_.tensors();
  for (ModuleId id = 0; id < parameters.layout().modules.size(); ++id) {
    parameters.for_each_tensor(id, [&](const at::Tensor& parameter, ShardSpec shard) {
      const std::size_t index = states_.size();
      states_.push_back({.parameter = parameter.requires_grad_(), .first = firsts[index], .second = seconds[index]});
      if (shard.is_primary) counted_.push_back(states_.back());
    });
  }
}

Optimizer::Optimizer(const ModelWeights& parameters, Settings settings)
    : Optimizer(parameters, settings, parameters.map(zeros), parameters.map(zeros), 0) {}

void Optimizer::onload() {
  if (std::exchange(on_device_, true)) return;
  for (const AdamState& state : states_) {
    move_to(settings_.device, state.parameter);
    state.parameter.mutable_grad() = zeros(state.parameter);
    if (settings_.offload != Offload::none) continue;
    move_to(settings_.device, state.first);
    move_to(settings_.device, state.second);
  }
}

bool Optimizer::offload() {
  if (settings_.offload != Offload::all) return false;
  on_device_ = false;
  old_weights_.clear();
  for (const AdamState& state : states_) move_to(at::kCPU, state.parameter);
  return true;
}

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
  const double norm = std::sqrt(summed(settings_.holders, sum_of_squared_gradients(counted_))) * scale;
  if (!std::isfinite(norm) || !loss_is_finite) {
    for (const AdamState& state : states_) state.parameter.mutable_grad().reset();
    return {.grad_norm = norm, .applied = false};
  }
  const double limit = request.optimizer.grad_clip;
  const double clip = limit > 0 ? std::min(1.0, limit / (norm + 1e-6)) : 1.0;
  for (const AdamState& state : states_) {
    old_weights_.push_back(state.parameter.variable_data());
    unshare(state.first);
    unshare(state.second);
  }
  adamw_update(states_, request.optimizer, ++steps_, scale * clip);
  return {.grad_norm = norm, .applied = true};
}

TrainerState Optimizer::state() const {
  const auto on_host = [](const ModelWeights& moments) {
    return std::make_shared<ModelWeights>(
        moments.map([](const at::Tensor& moment) { return moment.variable_data().to(at::kCPU); }));
  };
  return {.first_moments = on_host(first_), .second_moments = on_host(second_), .updates = steps_};
}

}  // namespace troupe
