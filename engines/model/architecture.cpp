#include "engines/model/architecture.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "engines/support/error.h"

namespace troupe {
namespace {

bool can_split(const Architecture& model, Index size) {
  const auto splits = [size](const Layer& layer) {
    return layer.mixer.block->can_split(size) && layer.feed_forward.block->can_split(size);
  };
  return size > 0 && std::ranges::all_of(model.layers, splits) &&
         GroupRank{.rank = size - 1, .size = size}.part_of(model.vocabulary).count > 0;
}

void merge_settings(const FixedSettings& of_block, std::size_t layer, FixedSettings& all) {
  for (const auto& [name, value] : of_block) {
    const auto [first, is_new] = all.try_emplace(name, value);
    if (is_new) continue;
    if (auto* const list = std::get_if<std::vector<Index>>(&first->second)) {
      std::ranges::copy(std::get<std::vector<Index>>(value), std::back_inserter(*list));
    } else if (first->second != value) {
      all.emplace(fmt::format("{} of layer {}", name, layer), value);
    }
  }
}

}  // namespace

std::vector<KvSpec> Architecture::kv_specs() const {
  std::vector<KvSpec> specs;
  specs.reserve(layers.size());
  for (const Layer& layer : layers) specs.push_back(layer.mixer.block->state());
  return specs;
}

std::vector<DeltaShape> Architecture::recurrent_states() const {
  std::vector<DeltaShape> shapes;
  shapes.reserve(layers.size());
  for (const Layer& layer : layers) shapes.push_back(layer.mixer.block->recurrent_state());
  return shapes;
}

Index Architecture::state_bytes() const {
  Index values = 0;
  for (const DeltaShape& shape : recurrent_states()) values += shape.state_size();
  return values * Index{sizeof(float)};
}

Index Architecture::kv_bytes_per_token() const {
  Index values = 0;
  for (const KvSpec& spec : kv_specs()) values += spec.shape.cached_width();
  return values * Index{sizeof(float)};
}

FixedSettings Architecture::fixed_settings() const {
  FixedSettings all{{"vocabulary", vocabulary}, {"context", context},       {"layers", Index{std::ssize(layers)}},
                    {"width", hidden_size},     {"norm epsilon", norm.eps}, {"tied head", tied_head}};
  if (branch_scale != 1) all.emplace("residual multiplier", branch_scale);
  if (logit_scale != 1) all.emplace("logit multiplier", logit_scale);
  for (std::size_t index = 0; index < layers.size(); ++index) {
    merge_settings(layers[index].mixer.block->fixed_settings(), index, all);
    merge_settings(layers[index].feed_forward.block->fixed_settings(), index, all);
  }
  return all;
}

void Architecture::check_tokens(std::span<const Token> tokens) const {
  for (const Token token : tokens) {
    if (token >= 0 && token < vocabulary) continue;
    throw InputError("token id " + std::to_string(token) + " is outside the model's vocabulary of " +
                     std::to_string(vocabulary) + "; use the model's own tokenizer");
  }
}

void check_tensor_parallel(const Architecture& model, Index tp_size) {
  if (can_split(model, tp_size)) return;
  Index kv_heads = 0;
  for (const KvSpec& spec : model.kv_specs()) kv_heads = std::max(kv_heads, spec.shape.kv_heads);
  std::vector<Index> possible;
  for (Index other = 1; other <= std::max(kv_heads, tp_size); ++other) {
    if (can_split(model, other)) possible.push_back(other);
  }
  throw InputError(fmt::format("{} devices cannot split this model, which has {} key and value heads; give {}", tp_size,
                               kv_heads, fmt::join(possible, " or ")));
}

Architecture tp_shard_of(Architecture model, GroupRank rank) {
  check_tensor_parallel(model, rank.size);
  for (Layer& layer : model.layers) {
    layer.mixer.block = layer.mixer.block->shard(rank);
    layer.feed_forward.block = layer.feed_forward.block->shard(rank);
  }
  model.vocabulary = rank.part_of(model.vocabulary).count;
  return model;
}

}  // namespace troupe
