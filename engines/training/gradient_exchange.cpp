#include "engines/training/gradient_exchange.h"

#include <array>
#include <utility>

#include "engines/kernels/backward.h"
#include "engines/kernels/twins.h"
#include "engines/support/error.h"

namespace troupe {
namespace {

std::int64_t largest(RankGroup& ranks, std::int64_t own) {
  const at::Tensor value = to_tensor(std::array{own}, at::kCPU);
  ranks.wait(ranks.all_reduce(value, Reduction::max));
  return value.item<std::int64_t>();
}

/// A packed matrix has the size of a plain one, but not its shape.
std::int64_t hash_of_shapes(const ModelWeights& weights) {
  constexpr std::int64_t prime = 1'000'000'007;
  std::int64_t hash = 0;
  for (const at::Tensor& tensor : weights.tensors()) {
    for (const std::int64_t size : tensor.sizes()) hash = (hash * 65'599 + size) % prime;
  }
  return hash;
}

}  // namespace

GradientExchange::GradientExchange(std::shared_ptr<RankGroup> ranks, const ModelWeights& weights)
    : ranks_(std::move(ranks)), modules_(weights.layout().modules.size()), unsent_(modules_) {
  const std::int64_t hash = hash_of_shapes(weights);
  if (largest(*ranks_, hash) != -largest(*ranks_, -hash)) {
    throw InputError(
        "the workers of one trainer lay out their weights differently; give them the same model, and "
        "processors that run the same kind of kernels");
  }
}

void GradientExchange::send_from(ModuleId first, const ModelWeights& weights) {
  while (unsent_ > first) {
    const Affine& module = weights.module(--unsent_);
    for (const at::Tensor& parameter : {module.weight, module.bias}) {
      if (parameter.defined() && parameter.requires_grad()) {
        last_sent_ = ranks_->all_reduce(gradient_of(parameter), Reduction::sum);
      }
    }
  }
}

void GradientExchange::wait() {
  ranks_->wait(last_sent_);
}

bool GradientExchange::finish(bool loss_is_finite) {
  unsent_ = modules_;
  return largest(*ranks_, loss_is_finite ? 0 : 1) == 0;
}

}  // namespace troupe
