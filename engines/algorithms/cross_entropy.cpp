#include "engines/algorithms/built_in_losses.h"
#include "engines/algorithms/unmasked_tokens.h"

namespace troupe {
namespace {

class CrossEntropy final : public Loss {
 public:
  [[nodiscard]] LossOutput evaluate(const LossInput& input) const override {
    const UnmaskedTokens tokens(input);
    return {.loss = tokens.weighted_sum(tokens.outputs().neg())};
  }

  [[nodiscard]] bool separates_by_token() const override { return true; }
};

}  // namespace

std::shared_ptr<Loss> make_cross_entropy_loss(const LossSettings& /*settings*/) {
  return std::make_shared<CrossEntropy>();
}

}  // namespace troupe
