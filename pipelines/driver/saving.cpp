#include "pipelines/driver/saving.h"

#include <algorithm>
#include <cmath>
#include <string_view>
#include <utility>

#include "actors/driver.h"

namespace troupe {
namespace {

class FiniteWeights final : public NamedTensors {
 public:
  FiniteWeights(std::shared_ptr<const NamedTensors> weights, const char* role)
      : weights_(std::move(weights)), role_(role) {}

  [[nodiscard]] std::vector<std::string> names() const override { return weights_->names(); }

  [[nodiscard]] TensorData read(const std::string& name) const override {
    TensorData tensor = weights_->read(name);
    if (std::ranges::all_of(tensor.values, [](float value) { return std::isfinite(value); })) return tensor;
    throw RoleError(role_, "its weights " + name + " are not finite, so they were not saved; lower " + role_ +
                               ".lr, and resume from the checkpoint before");
  }

 private:
  std::shared_ptr<const NamedTensors> weights_;
  const char* role_;
};

}  // namespace

std::optional<std::string> checkpoint_name_problem(const std::string& name) {
  constexpr std::size_t longest = 100;
  constexpr std::string_view allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.";
  if (name.size() <= longest && !name.starts_with('.') && name.find_first_not_of(allowed) == std::string::npos) {
    return std::nullopt;
  }
  return "a checkpoint's name has up to " + std::to_string(longest) +
         " letters, digits, '-', '_' and '.', and does not start with '.'";
}

TrainerState with_finite_weights(TrainerState state, const char* role) {
  state.weights = std::make_shared<const FiniteWeights>(std::move(state.weights), role);
  return state;
}

}  // namespace troupe
