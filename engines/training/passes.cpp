#include "engines/training/passes.h"

#include <ATen/ops/zeros_like.h>

#include <exception>

#include "engines/model/packed_mixers.h"
#include "engines/ops/common/autograd.h"
#include "engines/training/shared_prefix.h"

namespace troupe {

DeviceBatch Passes::prepare(const MicroBatch& micro) const {
  DeviceBatch batch = transformer.prepare(micro.tokens);
  router.prepare(micro, batch);
  return batch;
}

at::Tensor Passes::hidden_states(const DeviceBatch& batch, const Mixers& mixers, bool last) const {
  if (!last || !on_layer_done) return transformer.hidden_states(model.weights(), batch, mixers);
  const auto hooked = [this](const auto& mix) {
    return [this, mix](Index layer, const auto& input) {
      // Autograd runs the newest operations first, so when this hook runs, the backward pass of everything after this
      // mixer is done.
      if (input.qkv.requires_grad())
        input.qkv.register_hook([this, layer](const at::Tensor&) { on_layer_done(layer); });
      return mix(layer, input);
    };
  };
  return transformer.hidden_states(model.weights(), batch, {hooked(mixers.attend), hooked(mixers.recur)});
}

void Passes::run(const std::vector<MicroBatch>& micros) const {
  const auto pass = [this](const MicroBatch& micro, const Mixers& mixers, bool last) {
    const DeviceBatch batch = prepare(micro);
    const at::Tensor hidden = hidden_states(batch, mixers, last);
    router.collect(batch);
    run_backward({hidden}, {head_pass(micro, hidden)});
  };
  for (auto micro = micros.begin(); micro != micros.end();) {
    const std::span<const Token> shared = micro->shared_prefix;
    if (shared.empty()) {
      pass(*micro, PackedMixers(micro->segments, transformer).mixers(), micro + 1 == micros.end());
      ++micro;
      continue;
    }
    const auto shares = [&](const MicroBatch& other) {
      return other.shared_prefix.data() == shared.data() && other.shared_prefix.size() == shared.size();
    };
    SharedPrefix prefix(shared, *micro->shared_routing, transformer,
                        [&](const PackedTokens& tokens, const Mixers& mixers) {
                          return hidden_states(transformer.prepare(tokens), mixers, shares(micros.back()));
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
    const DeviceBatch batch = prepare(micro);
    const at::Tensor hidden =
        transformer.hidden_states(model.weights(), batch, PackedMixers(micro.segments, transformer).mixers(), gather);
    router.collect(batch);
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
