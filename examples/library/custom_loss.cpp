// The whole troupe program, with one more loss.
// Usage: custom_loss train configs/tiny.yaml algorithm.loss=leaky algorithm.options.leak=0.5

#include <troupe/loss.h>

namespace {

/// A policy gradient that pushes bad responses down less than it pulls good ones up. Its base class adds the off-policy
/// correction, the entropy bonus, the KL penalty and the metrics; derive from troupe::Loss to do without them.
class LeakyLoss final : public troupe::PolicyLoss {
 public:
  LeakyLoss(const troupe::LossSettings& given, double leak) : PolicyLoss(given), leak_(leak) {}

 private:
  [[nodiscard]] Surrogate surrogate(const Terms& terms, const troupe::UnmaskedTokens& /*tokens*/) const override {
    const at::Tensor leaky = terms.advantages.clamp_min(0).add(terms.advantages.clamp_max(0), leak_);
    return {.losses = troupe::bounded_ratio(terms.log_ratios).mul(leaky).neg()};
  }

  double leak_;
};

}  // namespace

int main(int argc, char** argv) {
  troupe::losses().add("leaky", [](const troupe::LossSettings& settings) {
    const auto leak = settings.options.find("leak");
    if (leak == settings.options.end()) throw troupe::InputError("the loss needs algorithm.options.leak");
    return std::make_shared<LeakyLoss>(settings, std::stod(leak->second));
  });
  return troupe::main(argc, argv);
}
