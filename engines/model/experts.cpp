#include "engines/model/experts.h"

#include "engines/model/router.h"
#include "engines/ops/experts.h"
#include "engines/ops/linear.h"
#include "engines/ops/rowwise.h"

namespace troupe {
namespace {

class Experts final : public Block {
 public:
  Experts(const ExpertSettings& settings, Span own) : settings_(settings), own_(own) {}

  [[nodiscard]] std::string_view kind() const override { return "mlp"; }

  [[nodiscard]] std::vector<ParameterSpec> parameters() const override {
    const Index hidden = settings_.hidden_size;
    const Index shared = settings_.shared_width;
    const auto stack = [this](const char* name, std::vector<std::string> parts, Index outputs, Index inputs) {
      return ParameterSpec{.names = {name},
                           .sections = {own_.count * outputs},
                           .inputs = inputs,
                           .split = TensorSplit::column,
                           .has_suffix = false,
                           .stored_shape = {own_.count, outputs, inputs},
                           .experts = own_.count,
                           .expert_names = std::move(parts)};
    };
    std::vector<ParameterSpec> all{
        {.names = {"mlp.gate"}, .sections = {settings_.experts}, .inputs = hidden, .exact = true},
        stack("mlp.experts.gate_up_proj", {"gate_proj", "up_proj"}, 2 * settings_.width, hidden),
        stack("mlp.experts.down_proj", {"down_proj"}, hidden, settings_.width)};
    if (shared == 0) return all;
    all.push_back({.names = {"mlp.shared_expert.gate_proj", "mlp.shared_expert.up_proj"},
                   .sections = {shared, shared},
                   .inputs = hidden,
                   .split = TensorSplit::column});
    all.push_back(
        {.names = {"mlp.shared_expert.down_proj"}, .sections = {hidden}, .inputs = shared, .split = TensorSplit::row});
    all.push_back({.names = {"mlp.shared_expert_gate"}, .sections = {1}, .inputs = hidden});
    return all;
  }

  [[nodiscard]] at::Tensor forward(const BlockPass& pass) const override {
    const at::Tensor input = pass.tp.gather_rows(pass.input.normed, pass.rows);
    const RouterSettings router{.layer = settings_.layer,
                                .experts_per_token = settings_.experts_per_token,
                                .renormalises = settings_.renormalises};
    const Routed routed = route(linear(input.to(at::kFloat), pass.weights(0)), router, pass);
    const at::Tensor mixed = mix_experts({.input = input,
                                          .experts = routed.experts,
                                          .weights = routed.weights,
                                          .gate_up = pass.weights(1),
                                          .down = pass.weights(2),
                                          .first = own_.first,
                                          .count = own_.count,
                                          .has_all = own_.count == settings_.experts});
    if (settings_.shared_width == 0) return pass.tp.scatter_sum(mixed);
    const auto activated = [projected = linear(input, pass.weights(3))] {
      return activate(projected, Activation::swiglu);
    };
    const at::Tensor shared = linear(activated(), pass.weights(4), for_backward(activated));
    return pass.tp.scatter_sum(mixed.add(gated(shared, linear(input, pass.weights(5)), GateKind::sigmoid)));
  }

  [[nodiscard]] FixedSettings fixed_settings() const override {
    return {{"experts", settings_.experts},
            {"experts a token", settings_.experts_per_token},
            {"expert width", settings_.width},
            {"renormalised routing", settings_.renormalises},
            {"shared expert width", settings_.shared_width}};
  }

  /// The reference form makes room for all of a token's experts on every rank, as it cannot wait to count its own.
  [[nodiscard]] Index kept_activations(ComputeForm form) const override {
    const Index routed = settings_.experts_per_token * 2 * settings_.width * (form.cpu_kernels ? 1 : form.tp_size);
    const Index input = settings_.hidden_size * (form.cpu_kernels ? 1 : 3) + 4 * settings_.experts;
    const Index shared = settings_.shared_width == 0 ? 0 : 2 * settings_.hidden_size * form.tp_size;
    return routed + input * form.tp_size + 3 * settings_.shared_width + shared;
  }

  /// The inputs or outputs of a token's experts, in the experts' order and in the tokens'.
  [[nodiscard]] Index passing_activations(ComputeForm form) const override {
    return settings_.experts_per_token * settings_.hidden_size * (form.cpu_kernels ? 1 : 3 * form.tp_size);
  }

  [[nodiscard]] bool can_split(Index tp_size) const override {
    const GroupRank last{.rank = tp_size - 1, .size = tp_size};
    return settings_.experts % tp_size == 0 &&
           (settings_.shared_width == 0 || last.part_of(settings_.shared_width).count > 0);
  }

  [[nodiscard]] std::shared_ptr<const Block> shard(GroupRank rank) const override {
    ExpertSettings own = settings_;
    own.shared_width = rank.part_of(own.shared_width).count;
    return std::make_shared<Experts>(own, rank.part_of(own.experts));
  }

 private:
  ExpertSettings settings_;
  Span own_;
};

}  // namespace

std::shared_ptr<const Block> make_experts(const ExpertSettings& settings) {
  return std::make_shared<Experts>(settings, Span{.count = settings.experts});
}

}  // namespace troupe
