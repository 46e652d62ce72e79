#include "engines/model/mlp.h"

#include <utility>

#include "engines/model/block_pass.h"
#include "engines/ops/rowwise.h"

namespace troupe {
namespace {

class Mlp final : public Block {
 public:
  explicit Mlp(MlpSettings settings) : settings_(std::move(settings)) {}

  [[nodiscard]] std::string_view kind() const override { return "mlp"; }

  [[nodiscard]] std::vector<ParameterSpec> parameters() const override {
    return {{.names = settings_.input_names,
             .sections = std::vector<Index>(input_sections(), settings_.intermediate_size),
             .inputs = settings_.hidden_size,
             .bias = settings_.bias,
             .split = TensorSplit::column},
            {.names = {settings_.output_name},
             .sections = {settings_.hidden_size},
             .inputs = settings_.intermediate_size,
             .bias = settings_.bias,
             .split = TensorSplit::row}};
  }

  [[nodiscard]] at::Tensor forward(const BlockPass& pass) const override {
    const auto activated = [input = pass.project_input(0), kind = settings_.activation] {
      return activate(input, kind);
    };
    return pass.project_output(activated(), 1, for_backward(activated));
  }

  [[nodiscard]] FixedSettings fixed_settings() const override {
    return {{"MLP width", settings_.intermediate_size}, {"MLP bias", settings_.bias}};
  }

  /// The CPU kernels compute the activation again, and the reference form keeps it.
  [[nodiscard]] Index kept_activations(ComputeForm form) const override {
    return (input_sections() + (form.cpu_kernels ? 0 : 1)) * settings_.intermediate_size;
  }

  [[nodiscard]] bool can_split(Index tp_size) const override {
    return GroupRank{.rank = tp_size - 1, .size = tp_size}.part_of(settings_.intermediate_size).count > 0;
  }

  [[nodiscard]] std::shared_ptr<const Block> shard(GroupRank rank) const override {
    MlpSettings own = settings_;
    own.intermediate_size = rank.part_of(own.intermediate_size).count;
    return make_mlp(std::move(own));
  }

 private:
  [[nodiscard]] Index input_sections() const { return is_gated(settings_.activation) ? 2 : 1; }

  MlpSettings settings_;
};

}  // namespace

std::shared_ptr<const Block> make_mlp(MlpSettings settings) {
  return std::make_shared<Mlp>(std::move(settings));
}

}  // namespace troupe
