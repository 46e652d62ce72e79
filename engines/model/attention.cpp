#include "engines/model/attention.h"

#include <ATen/ops/cat.h>
#include <fmt/format.h>

#include <cmath>
#include <numeric>
#include <utility>

#include "engines/model/block_pass.h"
#include "engines/ops/common/tensors.h"
#include "engines/ops/cpu/recycler.h"
#include "engines/ops/rowwise.h"

namespace troupe {
namespace {

/// [positions, cosines and then sines], in host memory.
at::Tensor rope_cos_sin(const Rope& rope, std::span<const std::int64_t> positions) {
  at::Tensor table = new_matrix(std::ssize(positions), 2 * std::ssize(rope.frequencies));
  float* entry = floats(table);
  for (const std::int64_t position : positions) {
    const auto at = static_cast<float>(position);
    for (const float frequency : rope.frequencies) *entry++ = std::cos(at * frequency) * rope.magnitude;
    for (const float frequency : rope.frequencies) *entry++ = std::sin(at * frequency) * rope.magnitude;
  }
  return table;
}

/// The same on a GPU, which would otherwise wait for the host's sines.
at::Tensor rope_cos_sin(const Rope& rope, std::span<const std::int64_t> positions, at::Device device) {
  const at::Tensor angles = to_tensor(positions, device).unsqueeze(1).mul(to_tensor(rope.frequencies, device));
  const at::Tensor table = at::cat({angles.cos(), angles.sin()}, 1);
  return rope.magnitude == 1 ? table : table.mul(rope.magnitude);
}

/// The numbers are rounded, since the frequencies' last digits depend on the processor.
std::string describe_frequencies(const Rope& rope) {
  return fmt::format("{} that sum to {:.4g}, times {:.4g}", rope.frequencies.size(),
                     std::accumulate(rope.frequencies.begin(), rope.frequencies.end(), 0.0), rope.magnitude);
}

/// Takes the gates out of a projection that has one after each query.
at::Tensor take_gates(AttentionInput& input) {
  const HeadShape& shape = input.shape;
  const auto parts = input.qkv.split_with_sizes({2 * shape.query_width(), shape.qkv_width() - shape.query_width()}, 1);
  const auto halves = parts[0].unflatten(1, {shape.heads, 2, shape.head_dim}).unbind(2);
  input.qkv = at::cat({halves[0].flatten(1), parts[1]}, 1);
  return halves[1].flatten(1);
}

/// RMSNorm over all query heads together, and over all key heads. Tensor-parallel ranks each have some of the heads.
at::Tensor normalize_projections(const BlockPass& pass, const AttentionInput& input, std::size_t first_parameter) {
  const Index keys = input.shape.kv_heads * input.shape.head_dim;
  std::vector<at::Tensor> parts = input.qkv.split_with_sizes({input.shape.query_width(), keys, keys}, 1);
  for (const std::size_t part : {0, 1}) {
    const LinearWeights& gain = pass.weights(first_parameter + part);
    if (pass.tp.is_alone()) {
      parts[part] = normalize(parts[part].contiguous(), gain, pass.norm);
      continue;
    }
    const at::Tensor own = parts[part].to(at::kFloat);
    const at::Tensor mean = pass.tp.sum_for_shards(own.square().mean(1, /*keepdim=*/true)).div(pass.tp.place().size);
    parts[part] = own.mul(mean.add(pass.norm.eps).rsqrt()).mul(gain.weight).to(input.qkv.scalar_type());
  }
  return at::cat(parts, 1);
}

class Attention final : public Block {
 public:
  explicit Attention(AttentionSettings settings) : settings_(std::move(settings)) {}

  [[nodiscard]] std::string_view kind() const override { return "attention"; }

  [[nodiscard]] std::vector<ParameterSpec> parameters() const override {
    const HeadShape& heads = settings_.heads;
    const Index keys = heads.kv_heads * heads.head_dim;
    std::vector<ParameterSpec> all{{.names = settings_.qkv_names,
                                    .sections = {(settings_.output_gate ? 2 : 1) * heads.query_width(), keys, keys},
                                    .inputs = settings_.hidden_size,
                                    .bias = settings_.qkv_bias,
                                    .split = TensorSplit::column}};
    if (settings_.norms_all_heads) {
      all.push_back({.names = {"self_attn.q_norm"}, .sections = {heads.query_width()}, .split = TensorSplit::column});
      all.push_back({.names = {"self_attn.k_norm"}, .sections = {keys}, .split = TensorSplit::column});
    } else if (settings_.qk_norm) {
      all.push_back({.names = {"self_attn.q_norm"}, .sections = {heads.head_dim}});
      all.push_back({.names = {"self_attn.k_norm"}, .sections = {heads.head_dim}});
    }
    all.push_back({.names = {settings_.output_name},
                   .sections = {settings_.hidden_size},
                   .inputs = heads.query_width(),
                   .bias = settings_.output_bias,
                   .split = TensorSplit::row});
    return all;
  }

  [[nodiscard]] at::Tensor forward(const BlockPass& pass) const override {
    std::size_t parameter = 0;
    AttentionInput input{.shape = settings_.heads,
                         .qkv = pass.project_input(parameter++),
                         .rope_cos_sin = pass.batch.cos_sin_of(settings_.rope.get()),
                         .interleaved = settings_.rope && settings_.rope->interleaved,
                         .window = settings_.window.value_or(0)};
    if (settings_.late_gain != 0) input.qkv.narrow(1, 0, input.shape.query_width()).mul_(pass.batch.query_scales);
    if (settings_.norms_all_heads) {
      input.qkv = normalize_projections(pass, input, parameter);
      parameter += 2;
    } else if (settings_.qk_norm) {
      input.norm = {.queries = &pass.weights(parameter), .keys = &pass.weights(parameter + 1), .kind = pass.norm};
      parameter += 2;
    }
    if (!settings_.output_gate) return pass.project_output(pass.attend(input), parameter);
    const at::Tensor gates = take_gates(input);
    const auto inner = [attended = pass.attend(input), gates] { return gated(attended, gates, GateKind::sigmoid); };
    return pass.project_output(inner(), parameter, for_backward(inner));
  }

  void prepare(std::span<const std::int64_t> positions, DeviceBatch& batch) const override {
    if (settings_.late_gain != 0 && !batch.query_scales.defined()) {
      std::vector<float> scales;
      for (const std::int64_t position : positions) {
        const Index periods = position / settings_.late_period;
        scales.push_back(static_cast<float>(1 + settings_.late_gain * std::log1p(static_cast<double>(periods))));
      }
      batch.query_scales = to_tensor(scales, batch.device).unsqueeze(1);
    }
    const Rope* const rope = settings_.rope.get();
    if (rope == nullptr || batch.cos_sin_of(rope).defined()) return;
    batch.rope_cos_sin.emplace_back(
        rope, batch.device.is_cpu() ? rope_cos_sin(*rope, positions) : rope_cos_sin(*rope, positions, batch.device));
  }

  [[nodiscard]] KvSpec state() const override {
    return {.shape = settings_.heads, .window = settings_.window.value_or(0)};
  }

  [[nodiscard]] FixedSettings fixed_settings() const override {
    const Rope rope = settings_.rope ? *settings_.rope : Rope{};
    FixedSettings fixed{{"heads", settings_.heads.heads},
                        {"KV heads", settings_.heads.kv_heads},
                        {"head width", settings_.heads.head_dim},
                        {"rotary base", rope.theta},
                        {"rotary frequencies", describe_frequencies(rope)},
                        {"sliding windows", settings_.window ? std::vector{*settings_.window} : std::vector<Index>()},
                        {"QKV bias", settings_.qkv_bias},
                        {"attention output bias", settings_.output_bias}};
    if (settings_.heads.softmax_scale) fixed.emplace("softmax scale", *settings_.heads.softmax_scale);
    if (settings_.late_gain != 0) fixed.emplace("query scaling", settings_.late_gain);
    return fixed;
  }

  [[nodiscard]] Index kept_activations(ComputeForm form) const override {
    const HeadShape& heads = settings_.heads;
    const Index own = heads.qkv_width() + (settings_.output_gate ? 3 : 1) * heads.query_width() +
                      (settings_.norms_all_heads ? heads.value_column(0) : 0);
    if (form.cpu_kernels) return own;
    // The reference form also keeps the keys and values that it has gathered.
    const bool flash = suits_flash_attention(form.value_bytes, heads.head_dim);
    return own + kept_copies_per_row * 2 * (flash ? heads.kv_heads : heads.heads) * heads.head_dim;
  }

  [[nodiscard]] bool can_split(Index tp_size) const override { return settings_.heads.kv_heads % tp_size == 0; }

  [[nodiscard]] std::shared_ptr<const Block> shard(GroupRank rank) const override {
    AttentionSettings own = settings_;
    own.heads.heads /= rank.size;
    own.heads.kv_heads /= rank.size;
    return make_attention(std::move(own));
  }

 private:
  AttentionSettings settings_;
};

}  // namespace

std::shared_ptr<const Block> make_attention(AttentionSettings settings) {
  return std::make_shared<Attention>(std::move(settings));
}

}  // namespace troupe
