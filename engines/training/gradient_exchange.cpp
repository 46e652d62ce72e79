#include "engines/training/gradient_exchange.h"

#include <utility>

#include "engines/ops/common/autograd.h"
#include "engines/support/error.h"

namespace troupe {
namespace {

/// Hashes shapes and not sizes, since a packed matrix has the size of a dense one but another shape.
std::int64_t hash_of_shapes(const ModelWeights& weights) {
  constexpr std::int64_t prime = 1'000'000'007;
  std::int64_t hash = 0;
  for (const at::Tensor& tensor : weights.tensors()) {
    for (const std::int64_t size : tensor.sizes()) hash = (hash * 65'599 + size) % prime;
  }
  return hash;
}

}  // namespace

GradientExchange::GradientExchange(Mesh mesh, const ModelWeights& weights)
    : mesh_(std::move(mesh)), modules_(weights.layout().modules.size()), unsent_(modules_) {
  const bool dp_agrees = all_agree(mesh_.dp_group.get(), hash_of_shapes(weights));
  const bool tp_agrees = all_agree(mesh_.tp_group.get(), weights.module(0).weight.dim());
  if (!dp_agrees || !tp_agrees) {
    throw InputError(
        "the workers of one trainer lay out their weights differently; give them the same model, and "
        "processors that run the same kind of kernels");
  }
}

void GradientExchange::send_from(ModuleId first, const ModelWeights& weights) {
  while (unsent_ > first) {
    weights.for_each_tensor(--unsent_, [this](const at::Tensor& parameter, ShardSpec shard) {
      RankGroup* const ranks = mesh_.copies(shard);
      if (ranks != nullptr) last_sent_[ranks] = ranks->all_reduce(gradient_of(parameter), Reduction::sum);
    });
  }
}

void GradientExchange::wait() {
  for (const auto& [ranks, work] : last_sent_) ranks->wait(work);
}

bool GradientExchange::finish(bool loss_is_finite) {
  unsent_ = modules_;
  wait();
  return largest(mesh_.all.get(), loss_is_finite ? 0 : 1) == 0;
}

}  // namespace troupe
