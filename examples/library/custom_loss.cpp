// The whole troupe program, with one more loss.
// Usage: custom_loss train configs/tiny.yaml algorithm.loss=leaky algorithm.options.leak=0.5

#include <troupe/loss.h>

namespace {

/// A policy gradient that pushes bad responses down less than it pulls good ones up.
class LeakyLoss final : public troupe::Loss {
 public:
  explicit LeakyLoss(double leak) : leak_(leak) {}

  [[nodiscard]] troupe::LossOutput evaluate(const troupe::LossInput& input) const override {
    const at::Tensor& advantages = input.columns.at(troupe::column::advantages);
    const at::Tensor leaky = advantages.clamp_min(0).add(advantages.clamp_max(0), leak_);
    const at::Tensor ratio = input.outputs.sub(input.columns.at(troupe::column::sampler_logprobs)).clamp(-20, 20).exp();
    return {.loss = ratio.mul(leaky).mul(input.weights).sum().neg()};
  }

  [[nodiscard]] bool separates_by_token() const override { return true; }

 private:
  double leak_;
};

}  // namespace

int main(int argc, char** argv) {
  troupe::losses().add("leaky", [](const troupe::LossSettings& settings) {
    const auto leak = settings.options.find("leak");
    if (leak == settings.options.end()) throw troupe::InputError("the loss needs algorithm.options.leak");
    return std::make_shared<LeakyLoss>(std::stod(leak->second));
  });
  return troupe::main(argc, argv);
}
