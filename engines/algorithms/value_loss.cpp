#include <ATen/TensorOperators.h>

#include "engines/algorithms/built_in_losses.h"
#include "engines/algorithms/unmasked_tokens.h"

namespace troupe {
namespace {

class ValueLoss final : public Loss {
 public:
  explicit ValueLoss(double clip) : clip_(clip) {}

  [[nodiscard]] LossOutput evaluate(const LossInput& input) const override {
    const UnmaskedTokens tokens(input);
    const at::Tensor values = tokens.outputs();
    const at::Tensor returns = tokens.column(column::returns);
    at::Tensor errors = (values - returns).square();

    Totals totals{{total::clipped, 0.0}};
    if (clip_ != 0.0) {
      const at::Tensor old_values = tokens.column(column::old_values);
      const at::Tensor clipped_errors = (values.clamp(old_values - clip_, old_values + clip_) - returns).square();
      const at::Tensor clip_acts = clipped_errors > errors;
      tokens.add_total(totals, total::clipped, clip_acts);
      errors = clipped_errors.where(clip_acts, errors);
    }
    return {.loss = tokens.weighted_sum(0.5 * errors), .totals = totals};
  }

  [[nodiscard]] bool separates_by_token() const override { return true; }

 private:
  double clip_;
};

}  // namespace

std::shared_ptr<Loss> make_value_loss(const LossSettings& settings) {
  return std::make_shared<ValueLoss>(settings.value_clip);
}

}  // namespace troupe
