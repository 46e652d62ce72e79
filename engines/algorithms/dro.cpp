#include "engines/algorithms/dro.h"

#include <ATen/TensorOperators.h>

#include <string>

#include "engines/algorithms/unmasked_tokens.h"

namespace troupe {
namespace {

class DroLoss final : public Loss {
 public:
  explicit DroLoss(double beta) : beta_(beta) {}

  [[nodiscard]] LossOutput evaluate(const LossInput& input) const override {
    const UnmaskedTokens tokens(input);
    const at::Tensor logprobs = tokens.outputs();
    const at::Tensor penalties = 0.5 * beta_ * (logprobs - tokens.column(column::proximal_logprobs)).square();
    return {.loss = tokens.weighted_sum(penalties - (logprobs * tokens.column(column::advantages)))};
  }

  [[nodiscard]] bool separates_by_token() const override { return true; }

 private:
  double beta_;
};

}  // namespace

std::shared_ptr<Loss> make_dro_loss(const LossSettings& settings) {
  const auto beta = settings.options.find("beta");
  return std::make_shared<DroLoss>(beta == settings.options.end() ? 0.0 : std::stod(beta->second));
}

}  // namespace troupe
