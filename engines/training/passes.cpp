#include "engines/training/passes.h"

#include <ATen/ops/zeros_like.h>

#include <exception>

#include "engines/ops/attention.h"
#include "engines/ops/common/autograd.h"
#include "engines/training/shared_prefix.h"

namespace troupe {
namespace {

Attend within(const MicroBatch& micro, const Transformer& transformer) {
  return [attend = PackedAttention(micro.segments, transformer.options())](Index, const AttentionInput& input) {
    return attend(input);
  };
}

}  // namespace

at::Tensor Passes::hidden_states(const PackedTokens& tokens, const Attend& attend, bool last) const {
  const DeviceBatch batch = transformer.prepare(tokens);
  if (!last || !on_layer_done) return transformer.hidden_states(model.weights(), batch, attend);
  return transformer.hidden_states(model.weights(), batch, [this, attend](Index layer, const AttentionInput& input) {
    // Autograd runs the newest operations first, so when this hook runs, the backward pass of everything after this
    // attention is done.
    if (input.qkv.requires_grad()) input.qkv.register_hook([this, layer](const at::Tensor&) { on_layer_done(layer); });
    return attend(layer, input);
  });
}

void Passes::run(const std::vector<MicroBatch>& micros) const {
  const auto pass = [this](const MicroBatch& micro, const Attend& attend, bool last) {
    const at::Tensor hidden = hidden_states(micro.tokens, attend, last);
    run_backward({hidden}, {head_pass(micro, hidden)});
  };
  for (auto micro = micros.begin(); micro != micros.end();) {
    const std::span<const Token> shared = micro->shared_prefix;
    if (shared.empty()) {
      pass(*micro, within(*micro, transformer), micro + 1 == micros.end());
      ++micro;
      continue;
    }
    const auto shares = [&](const MicroBatch& other) { return other.shared_prefix.data() == shared.data(); };
    SharedPrefix prefix(shared, transformer.options(), [&](const PackedTokens& tokens, const Attend& attend) {
      return hidden_states(tokens, attend, shares(micros.back()));
    });
    for (; micro != micros.end() && shares(*micro); ++micro)
      pass(*micro, prefix.before(micro->segments), /*last=*/false);
    prefix.backward();
  }
}

void Passes::run_in_rounds(const std::vector<MicroBatch>& micros, RankGroup& dp_group) const {
  const Index rounds = largest(&dp_group, std::ssize(micros));
  if (rounds == 0) return;
  const MicroBatch idle{.tokens = {.ids = {0}, .positions = {0}, .output_rows = {0}}, .segments = {{.rows = 1}}};
  FsdpWeights& gathered = *model.gathered();
  const auto gather = [&gathered](Index layer, const at::Tensor& delta) { gathered.before_layer(layer, delta); };
  std::exception_ptr failure;
  gathered.begin();
  for (Index round = 0; round < rounds; ++round) {
    const bool works = round < std::ssize(micros) && !failure;
    const MicroBatch& micro = works ? micros[round] : idle;
    const at::Tensor hidden = transformer.hidden_states(model.weights(), transformer.prepare(micro.tokens),
                                                        within(micro, transformer), gather);
    at::Tensor gradient;
    try {
      if (works) gradient = head_pass(micro, hidden);
    } catch (...) {
      failure = std::current_exception();
    }
    if (hidden.requires_grad()) run_backward({hidden}, {gradient.defined() ? gradient : at::zeros_like(hidden)});
    gathered.end_pass();
  }
  gathered.end();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace troupe
