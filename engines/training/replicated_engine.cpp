#include "engines/training/replicated_engine.h"

#include <cmath>
#include <utility>

#include "engines/kernels/backward.h"
#include "engines/kernels/compute_scope.h"
#include "engines/kernels/packed_attention.h"
#include "engines/kernels/twins.h"
#include "engines/model/model_files.h"
#include "engines/training/head_pass.h"
#include "engines/training/optimizer.h"

namespace troupe {
namespace {

class ReplicatedEngine final : public TrainingEngine {
 public:
  explicit ReplicatedEngine(const TrainingEngineSettings& settings)
      : settings_(settings),
        layout_(std::make_shared<ModelLayout>(read_architecture(settings.model), settings.head)),
        transformer_(layout_, settings.placement, settings.recompute_activations),
        weights_(layout_, slot_reader(settings.model, *layout_, settings.seed), settings.placement),
        optimizer_(weights_) {}

  ForwardResult forward(const TrainingBatch& batch) override {
    const ComputeScope scope;
    ForwardResult result;
    for (const MicroBatch& micro : pack(batch, [](const TrainingResponse&) { return true; })) {
      const HeadPass head(transformer_, weights_, micro, batch.temperature, hidden_states(micro));
      const at::Tensor outputs = head.outputs().logprobs.to(at::kCPU, at::kFloat);
      const float* next = floats(outputs);
      for (const TrainingResponse* response : micro.responses) {
        result.outputs.emplace_back(next, next + response->tokens.size());
        next += response->tokens.size();
      }
    }
    return result;
  }

  Totals accumulate(const TrainingBatch& batch, const Loss& loss) override {
    check_loss_inputs(batch);
    const ComputeScope scope(/*record_gradients=*/true);
    const auto wanted = [&](const TrainingResponse& response) {
      return !std::exchange(pending_.any_response, true) || !loss.ignores(response);
    };
    Totals totals;
    for (const MicroBatch& micro : pack(batch, wanted)) {
      const at::Tensor hidden = hidden_states(micro);
      optimizer_.recycle_old_weights();  // As late as can be, to give the generator time to let go of them.
      const HeadPass head(transformer_, weights_, micro, batch.temperature, hidden);
      run_backward({hidden}, {head.backward(loss, totals)});
      pending_.loss_is_finite = pending_.loss_is_finite && std::isfinite(totals[total::loss]);
    }
    return totals;
  }

  StepResult step(const StepRequest& request) override {
    const ComputeScope scope;
    return optimizer_.step(request, std::exchange(pending_, {}).loss_is_finite);
  }

  std::shared_ptr<const NamedTensors> snapshot() override {
    // A step moves the parameters to other memory, and leaves this alone.
    return std::make_shared<ModelWeights>(
        weights_.map([](const at::Tensor& weight) { return weight.variable_data(); }));
  }

  std::shared_ptr<const NamedTensors> gradients() override {
    const ComputeScope scope;
    return std::make_shared<ModelWeights>(
        weights_.map([](const at::Tensor& weight) { return gradient_of(weight).clone(); }));
  }

  TrainerState state() override {
    const ComputeScope scope;
    TrainerState state = optimizer_.state();
    state.weights = snapshot();
    return state;
  }

  void restore(const TrainerState& state) override {
    const ComputeScope scope;
    const auto copy = [this](const NamedTensors& tensors) {
      return ModelWeights(
          layout_, [&](const TensorSlot& slot) { return read_slot(tensors, slot); }, settings_.placement);
    };
    ModelWeights weights = copy(*state.weights);
    optimizer_ = Optimizer(weights, copy(*state.first_moments), copy(*state.second_moments), state.updates);
    weights_ = std::move(weights);
    pending_ = {};
  }

 private:
  /// Since the last step.
  struct Pending {
    bool any_response = false;
    bool loss_is_finite = true;
  };

  [[nodiscard]] std::vector<MicroBatch> pack(const TrainingBatch& batch,
                                             const std::function<bool(const TrainingResponse&)>& wanted) const {
    check_batch(batch, layout_->architecture);
    return pack_micro_batches(batch, settings_.micro_batch_tokens, wanted);
  }

  [[nodiscard]] at::Tensor hidden_states(const MicroBatch& micro) const {
    return transformer_.hidden_states(weights_, micro.tokens, [&micro](Index, const AttentionInput& input) {
      return packed_attention(input, micro.segments);
    });
  }

  TrainingEngineSettings settings_;
  std::shared_ptr<const ModelLayout> layout_;
  Transformer transformer_;
  ModelWeights weights_;
  Optimizer optimizer_;
  Pending pending_;
};

}  // namespace

std::shared_ptr<TrainingEngine> make_replicated_engine(const TrainingEngineSettings& settings) {
  const ComputeScope scope;
  return std::make_shared<ReplicatedEngine>(settings);
}

}  // namespace troupe
