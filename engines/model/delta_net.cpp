#include "engines/model/delta_net.h"

#include "engines/model/block_pass.h"
#include "engines/ops/common/autograd.h"
#include "engines/ops/rowwise.h"

namespace troupe {
namespace {

class DeltaNet final : public Block {
 public:
  DeltaNet(Index hidden_size, DeltaShape shape) : hidden_size_(hidden_size), shape_(shape) {}

  [[nodiscard]] std::string_view kind() const override { return "attention"; }

  [[nodiscard]] std::vector<ParameterSpec> parameters() const override {
    const Index keys = shape_.key_width();
    const Index values = shape_.value_width();
    const Index heads = shape_.value_heads;
    const Index taps = shape_.conv_taps;
    const auto per_head = [heads](const char* name, double mean) {
      return ParameterSpec{.names = {name},
                           .sections = {heads},
                           .split = TensorSplit::column,
                           .has_suffix = false,
                           .exact = true,
                           .initial = Normal{.mean = mean, .deviation = 1}};
    };
    return {
        {.names = {"linear_attn.in_proj_qkv", "linear_attn.in_proj_z", "linear_attn.in_proj_b",
                   "linear_attn.in_proj_a"},
         .sections = {keys, keys, values, values, heads, heads},
         .inputs = hidden_size_,
         .split = TensorSplit::column},
        {.names = {"linear_attn.conv1d"},
         .sections = {keys * taps, keys * taps, values * taps},
         .split = TensorSplit::column,
         .exact = true,
         .stored_shape = {shape_.qkv_width(), 1, taps},
         .initial = Normal{.deviation = 0.5}},
        per_head("linear_attn.A_log", -1),
        per_head("linear_attn.dt_bias", 0),
        {.names = {"linear_attn.norm"}, .sections = {shape_.value_dim}, .initial = Normal{.mean = 1}},
        {.names = {"linear_attn.out_proj"}, .sections = {hidden_size_}, .inputs = values, .split = TensorSplit::row}};
  }

  [[nodiscard]] at::Tensor forward(const BlockPass& pass) const override {
    const Tensors parts =
        pass.project_input(0).split_with_sizes({shape_.qkv_width(), shape_.value_width(), 2 * shape_.value_heads}, 1);
    const at::Tensor values = pass.recur({.shape = shape_,
                                          .qkv = parts[0],
                                          .gates = parts[2],
                                          .taps = pass.weights(1).weight,
                                          .a_log = pass.weights(2).weight,
                                          .dt_bias = pass.weights(3).weight});
    // This norm's gain is its weight, even in a model whose other norms add 1 to theirs.
    const at::Tensor normed =
        normalize(values.view({-1, shape_.value_dim}), pass.weights(4), {.eps = pass.norm.eps}).view(values.sizes());
    const auto inner = [normed, gates = parts[1]] { return gated(normed, gates, GateKind::silu); };
    return pass.project_output(inner(), 5, for_backward(inner));
  }

  [[nodiscard]] DeltaShape recurrent_state() const override { return shape_; }

  [[nodiscard]] FixedSettings fixed_settings() const override {
    return {{"delta key heads", shape_.key_heads},
            {"delta value heads", shape_.value_heads},
            {"delta key width", shape_.key_dim},
            {"delta value width", shape_.value_dim},
            {"delta convolution", shape_.conv_taps}};
  }

  [[nodiscard]] Index kept_activations(ComputeForm form) const override {
    return shape_.qkv_width() + 2 * shape_.value_heads + (form.cpu_kernels ? 3 : 5) * shape_.value_width();
  }

  /// The reference form's chunks are in fp32: a few copies of the convolution, a few dozen of the values, and a state
  /// with its gradient for every 64 tokens.
  [[nodiscard]] Index passing_activations(ComputeForm form) const override {
    if (form.cpu_kernels) return 0;
    const Index floats = 6 * shape_.qkv_width() + 24 * shape_.value_width() + shape_.state_size() / 32;
    return floats * Index{sizeof(float)} / form.value_bytes;
  }

  [[nodiscard]] bool can_split(Index tp_size) const override { return shape_.key_heads % tp_size == 0; }

  [[nodiscard]] std::shared_ptr<const Block> shard(GroupRank rank) const override {
    DeltaShape own = shape_;
    own.key_heads /= rank.size;
    own.value_heads /= rank.size;
    return make_delta_net(hidden_size_, own);
  }

 private:
  Index hidden_size_;
  DeltaShape shape_;
};

}  // namespace

std::shared_ptr<const Block> make_delta_net(Index hidden_size, DeltaShape shape) {
  return std::make_shared<DeltaNet>(hidden_size, shape);
}

}  // namespace troupe
