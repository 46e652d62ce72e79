#include "engines/training/optimizer.h"

#include <ATen/ops/zeros_like.h>
#include <nlohmann/json.hpp>

#include <cmath>

#include "engines/model/model_files.h"
#include "engines/support/error.h"
#include "engines/support/files.h"

namespace troupe {
namespace {

constexpr int format_version = 1;
constexpr const char* state_file = "optimizer.json";
constexpr const char* first_moment_file = "optimizer-first-moment.safetensors";
constexpr const char* second_moment_file = "optimizer-second-moment.safetensors";

at::Tensor zeros(const at::Tensor& parameter) {
  return at::zeros_like(parameter);
}

std::int64_t read_steps(const std::filesystem::path& file) {
  const auto state = nlohmann::json::parse(read_file(file), nullptr, /*allow_exceptions=*/false);
  if (!state.contains("format") || state["format"] != format_version || !state.contains("steps") ||
      !state["steps"].is_number_unsigned()) {
    throw InputError(file.string() + ": is damaged, or was written by a newer Troupe");
  }
  return state["steps"];
}

}  // namespace

Optimizer::Optimizer(const ModelWeights& parameters, ModelWeights first, ModelWeights second)
    : first_(std::move(first)), second_(std::move(second)) {
  const std::vector<at::Tensor> firsts = first_.tensors();
  const std::vector<at::Tensor> seconds = second_.tensors();
  for (const at::Tensor& parameter : parameters.tensors()) {
    parameter.requires_grad_().mutable_grad() = zeros(parameter);
    states_.push_back({.parameter = parameter, .first = firsts[states_.size()], .second = seconds[states_.size()]});
  }
}

Optimizer::Optimizer(const ModelWeights& parameters)
    : Optimizer(parameters, parameters.map(zeros), parameters.map(zeros)) {}

Optimizer::Optimizer(const ModelWeights& parameters, const std::filesystem::path& folder, Placement placement)
    : Optimizer(parameters, read_weights(folder / first_moment_file, parameters.layout(), placement),
                read_weights(folder / second_moment_file, parameters.layout(), placement)) {
  steps_ = read_steps(folder / state_file);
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

void Optimizer::save(const std::filesystem::path& folder) const {
  write_weights(folder / first_moment_file, first_.layout(), first_, StorageType::fp32);
  write_weights(folder / second_moment_file, second_.layout(), second_, StorageType::fp32);
  write_file(folder / state_file, nlohmann::json{{"format", format_version}, {"steps", steps_}}.dump() + "\n");
}

}  // namespace troupe
