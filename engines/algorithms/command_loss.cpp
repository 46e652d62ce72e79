#include <ATen/ops/ones.h>
#include <ATen/ops/ones_like.h>
#include <c10/core/GradMode.h>
#include <nlohmann/json.hpp>

#include <limits>

#include "engines/algorithms/algorithm_child.h"
#include "engines/algorithms/command_algorithms.h"
#include "engines/algorithms/policy_loss.h"
#include "engines/ops/common/autograd.h"
#include "engines/ops/common/tensors.h"
#include "engines/scripts/caller_gone.h"
#include "engines/support/error.h"

namespace troupe {
namespace {

std::string hex_of_tensor(const at::Tensor& values) {
  const at::Tensor host = values.detach().to(at::kCPU, at::kFloat).contiguous();
  return hex_of({floats(host), static_cast<std::size_t>(host.numel())});
}

at::Tensor tensor_of_hex(const nlohmann::ordered_json& text, const at::Tensor& like) {
  return to_tensor(floats_of_hex(text, like.numel()), like.device());
}

/// A pass that fails would leave the trainer unable to save. This lets it end, with an update that changes nothing.
at::Tensor spoilt(const at::Tensor& values) {
  return values.mul(std::numeric_limits<float>::quiet_NaN());
}

/// The process keeps its graph between two calls: the first gives the tokens' losses, and the second their gradient,
/// once the correction and the aggregation have weighted them.
class CommandLoss final : public PolicyLoss {
 public:
  explicit CommandLoss(const LossSettings& given)
      : PolicyLoss(given), child_("the loss function", given.command, given.scripts, given.options) {}

  [[nodiscard]] bool separates_by_token() const override { return false; }
  [[nodiscard]] bool ignores(const TrainingResponse& /*response*/) const override { return false; }

 private:
  [[nodiscard]] Surrogate surrogate(const Terms& terms, const UnmaskedTokens& tokens) const override try {
    const at::Tensor entropy = tokens.entropy();
    nlohmann::ordered_json columns{
        {"logprobs", hex_of_tensor(terms.logprobs)},
        {"old_logprobs", hex_of_tensor(tokens.has(column::proximal_logprobs) ? tokens.column(column::proximal_logprobs)
                                                                             : terms.logprobs)},
        {"entropy", hex_of_tensor(entropy)},
        {column::advantages, hex_of_tensor(terms.advantages)}};
    for (const char* name : {column::sampler_logprobs, column::reference_logprobs}) {
      if (tokens.has(name)) columns[name] = hex_of_tensor(tokens.column(name));
    }
    const auto reply = child_.call({{"call", "loss"},
                                    {"lengths", tokens.input().lengths},
                                    {"mask", hex_of_tensor(tokens.input().weights.ne(0))},
                                    {"columns", std::move(columns)}});
    Surrogate result{.losses = tensor_of_hex(reply.at("losses"), entropy)};
    for (const auto& [name, text] : reply.at("metrics").items()) {
      if (name == total::clipped) {
        result.clipped = tensor_of_hex(text, entropy);
      } else if (DeviceTotals* totals = tokens.input().totals) {
        totals->add(total::own_prefix + name, tensor_of_hex(text, entropy));
      }
    }
    const auto backward = [this](const Tensors& d) { return gradients(d[0]); };
    result.losses = with_backward({terms.logprobs, entropy}, {result.losses}, backward)[0];
    return result;
  } catch (const CallerGone&) {
    return {.losses = spoilt(terms.logprobs)};
  }

  [[nodiscard]] Tensors gradients(const at::Tensor& d) const try {
    const auto reply = child_.call({{"call", "backward"}, {"gradient", hex_of_tensor(d)}});
    return {tensor_of_hex(reply.at("logprobs"), d), tensor_of_hex(reply.at("entropy"), d)};
  } catch (const CallerGone&) {
    return {spoilt(d), spoilt(d)};
  }

  mutable AlgorithmChild child_;
};

}  // namespace

std::shared_ptr<Loss> make_command_loss(const LossSettings& settings) {
  return std::make_shared<CommandLoss>(settings);
}

void try_command_loss(const LossSettings& settings) try {
  const c10::AutoGradMode recording(true);
  const at::Tensor ones = at::ones({3});
  LossInput input{.outputs = ones.neg().requires_grad_(),
                  .entropy = ones.clone().requires_grad_(),
                  .weights = ones,
                  .columns = {{column::advantages, ones}, {column::sampler_logprobs, ones.neg()}},
                  .lengths = {ones.numel()}};
  if (settings.kl_coef != 0.0) input.columns[column::reference_logprobs] = ones.neg();
  const CommandLoss loss(settings);
  const at::Tensor sum = loss.evaluate(input).loss;
  run_backward({sum}, {at::ones_like(sum)});
} catch (const std::runtime_error& error) {
  throw InputError(error.what());
}

}  // namespace troupe
