#include "engines/algorithms/cross_entropy.h"

#include "engines/algorithms/built_in_losses.h"
#include "engines/algorithms/unmasked_tokens.h"

namespace troupe {
namespace {

class CrossEntropy final : public Loss {
 public:
  [[nodiscard]] LossOutput evaluate(const LossInput& input) const override {
    const UnmaskedTokens tokens(input);
    const at::Tensor logprobs = tokens.has(column::target_weights)
                                    ? tokens.candidates().mul(tokens.column(column::target_weights)).sum(1)
                                    : tokens.outputs();
    return {.loss = tokens.weighted_sum(logprobs.neg())};
  }

  [[nodiscard]] bool separates_by_token() const override { return true; }
};

}  // namespace

std::shared_ptr<Loss> make_cross_entropy_loss(const LossSettings& /*settings*/) {
  return std::make_shared<CrossEntropy>();
}

}  // namespace troupe
