#include <ATen/TensorOperators.h>
#include <ATen/ops/log_sigmoid.h>

#include <stdexcept>
#include <string>

#include "engines/algorithms/built_in_losses.h"
#include "engines/algorithms/unmasked_tokens.h"

namespace troupe {
namespace {

class PreferenceLoss final : public Loss {
 public:
  explicit PreferenceLoss(double beta) : beta_(beta) {}

  [[nodiscard]] LossOutput evaluate(const LossInput& input) const override {
    if (input.lengths.size() % 2 != 0) throw std::invalid_argument("the preference loss needs whole pairs");
    const UnmaskedTokens tokens(input);
    const auto by_side = [&](const at::Tensor& values) { return tokens.sum_of_each(values).view({-1, 2}).unbind(1); };
    const bool is_relative = tokens.has(column::reference_logprobs);
    const std::vector<at::Tensor> scores = by_side(
        is_relative ? tokens.outputs().to(at::kDouble) - tokens.column(column::reference_logprobs) : tokens.outputs());
    at::Tensor leads = beta_ * (scores[0] - scores[1]);
    Totals totals;
    tokens.add_total(totals, total::ranked_right, leads > 0);
    tokens.add_total(totals, total::chosen, beta_ * scores[0]);
    tokens.add_total(totals, total::rejected, beta_ * scores[1]);
    if (tokens.has(column::margins)) leads = leads - by_side(tokens.column(column::margins))[0];
    return {.loss = -at::log_sigmoid(leads).sum(), .totals = std::move(totals)};
  }

 private:
  double beta_;
};

}  // namespace

std::shared_ptr<Loss> make_preference_loss(const LossSettings& settings) {
  const auto beta = settings.options.find("beta");
  return std::make_shared<PreferenceLoss>(beta == settings.options.end() ? 1.0 : std::stod(beta->second));
}

}  // namespace troupe
