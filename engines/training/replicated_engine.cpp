#include "engines/training/replicated_engine.h"

#include <cmath>
#include <optional>
#include <stdexcept>
#include <utility>

#include "engines/kernels/backward.h"
#include "engines/kernels/compute_scope.h"
#include "engines/kernels/packed_attention.h"
#include "engines/kernels/twins.h"
#include "engines/training/gradient_exchange.h"
#include "engines/training/head_pass.h"
#include "engines/training/optimizer.h"
#include "engines/training/shared_prefix.h"
#include "engines/training/trained_model.h"

namespace troupe {
namespace {

class ReplicatedEngine final : public TrainingEngine {
 public:
  explicit ReplicatedEngine(const TrainingEngineSettings& settings)
      : settings_(settings),
        layout_(std::make_shared<ModelLayout>(read_architecture(settings.model), settings.head)),
        transformer_(layout_, settings.placement, settings.recompute_activations),
        model_(layout_, settings) {
    if (settings.frozen) return;
    optimizer_.emplace(model_.parameters());
    if (settings.ranks) exchange_.emplace(settings.ranks, model_.parameters());
  }

  ForwardResult forward(const TrainingBatch& batch) override {
    const ComputeScope scope;
    ForwardResult result;
    const auto all = [](const TrainingResponse&) { return true; };
    run(pack(batch, all), /*sends=*/false, [&](const MicroBatch& micro, const at::Tensor& hidden) {
      const HeadPass head(transformer_, model_.weights(), micro, batch.temperature, hidden);
      const at::Tensor outputs = head.outputs().logprobs.to(at::kCPU, at::kFloat);
      const float* next = floats(outputs);
      for (const TrainingResponse* response : micro.responses) {
        result.outputs.emplace_back(next, next + response->tokens.size());
        next += response->tokens.size();
      }
    });
    return result;
  }

  Totals accumulate(const TrainingBatch& batch, const Loss& loss) override {
    require_trainable();
    if (exchange_ && exchange_->has_begun()) throw std::logic_error("a step must follow the last batch");
    check_loss_inputs(batch);
    const ComputeScope scope(/*record_gradients=*/true);
    const auto wanted = [&](const TrainingResponse& response) {
      return !std::exchange(pending_.any_response, true) || !loss.ignores(response);
    };
    const bool exchanges = exchange_ && pending_.last_batch;
    Totals totals;
    run(pack(batch, wanted), exchanges, [&](const MicroBatch& micro, const at::Tensor& hidden) {
      optimizer_->recycle_old_weights();  // As late as can be, to give the generator time to let go of them.
      const HeadPass head(transformer_, model_.weights(), micro, batch.temperature, hidden);
      run_backward({hidden}, {head.backward(loss, totals)});
      pending_.loss_is_finite = pending_.loss_is_finite && std::isfinite(totals[total::loss]);
    });
    if (exchanges) send_whole_gradient();
    return totals;
  }

  void expect_last_batch() override { pending_.last_batch = true; }

  StepResult step(const StepRequest& request) override {
    require_trainable();
    if (exchange_) finish_exchange();
    const ComputeScope scope;
    return optimizer_->step(request, std::exchange(pending_, {}).loss_is_finite);
  }

  std::shared_ptr<const NamedTensors> snapshot() override { return model_.snapshot(); }

  std::shared_ptr<const NamedTensors> gradients() override {
    require_trainable();
    if (exchange_) exchange_->wait();
    const ComputeScope scope;
    return std::make_shared<ModelWeights>(
        model_.parameters().map([](const at::Tensor& weight) { return gradient_of(weight).clone(); }));
  }

  TrainerState state() override {
    require_trainable();
    const ComputeScope scope;
    TrainerState state = optimizer_->state();
    state.weights = snapshot();
    return state;
  }

  void restore(const TrainerState& state) override {
    require_trainable();
    if (exchange_ && pending_.last_batch) finish_exchange();  // Other ranks may have begun it.
    const ComputeScope scope;
    ModelWeights parameters = model_.copy_of(*state.weights);
    optimizer_ = Optimizer(parameters, model_.copy_of(*state.first_moments), model_.copy_of(*state.second_moments),
                           state.updates);
    model_.set_parameters(std::move(parameters));
    pending_ = {};
  }

 private:
  /// Since the last step.
  struct Pending {
    bool any_response = false;
    bool loss_is_finite = true;
    bool last_batch = false;
  };

  void require_trainable() const {
    if (!optimizer_) throw std::logic_error("a frozen model only runs forward passes");
  }

  void send_whole_gradient() {
    optimizer_->recycle_old_weights();
    exchange_->send_from(0, model_.parameters());
  }

  /// Holds no core while it waits.
  void finish_exchange() {
    {
      const ComputeScope scope;
      send_whole_gradient();
    }
    pending_.loss_is_finite = exchange_->finish(pending_.loss_is_finite);
  }

  [[nodiscard]] std::vector<MicroBatch> pack(const TrainingBatch& batch,
                                             const std::function<bool(const TrainingResponse&)>& wanted) const {
    check_batch(batch, layout_->architecture);
    return pack_micro_batches(batch, settings_.micro_batch_tokens, wanted);
  }

  /// Gives `use` each micro-batch with its hidden states. With `sends`, the last backward pass feeds the exchange.
  void run(const std::vector<MicroBatch>& micros, bool sends,
           const std::function<void(const MicroBatch&, const at::Tensor&)>& use) {
    for (auto micro = micros.begin(); micro != micros.end();) {
      const std::span<const Token> shared = micro->shared_prefix;
      if (shared.empty()) {
        const auto attend = [micro](Index, const AttentionInput& input) {
          return packed_attention(input, micro->segments);
        };
        use(*micro, hidden_states(micro->tokens, attend, sends && micro + 1 == micros.end()));
        ++micro;
        continue;
      }
      const auto shares = [&](const MicroBatch& other) { return other.shared_prefix.data() == shared.data(); };
      SharedPrefix prefix(shared, [&](const PackedTokens& tokens, const Attend& attend) {
        return hidden_states(tokens, attend, sends && shares(micros.back()));
      });
      for (; micro != micros.end() && shares(*micro); ++micro) {
        use(*micro, hidden_states(micro->tokens, prefix.before(micro->segments), /*sends=*/false));
      }
      prefix.backward();
    }
  }

  /// With `sends`, the backward pass hands the exchange each layer's gradient as soon as it is complete.
  [[nodiscard]] at::Tensor hidden_states(const PackedTokens& tokens, const Attend& attend, bool sends) {
    // An adapter is small, and goes in one piece at the end.
    const bool by_layer = sends && !model_.trains_adapter();
    const Attend sending = [this, attend, by_layer](Index layer, const AttentionInput& input) {
      if (by_layer && input.qkv.requires_grad()) {
        // Autograd runs the newest operations first, so it is done with all that came after this attention.
        input.qkv.register_hook([this, layer](const at::Tensor&) {
          exchange_->send_from(layout_->layers[layer].attention_out, model_.parameters());
        });
      }
      return attend(layer, input);
    };
    return transformer_.hidden_states(model_.weights(), tokens, sending);
  }

  TrainingEngineSettings settings_;
  std::shared_ptr<const ModelLayout> layout_;
  Transformer transformer_;
  TrainedModel model_;
  std::optional<Optimizer> optimizer_;        ///< None if frozen.
  std::optional<GradientExchange> exchange_;  ///< None for one rank alone.
  Pending pending_;
};

}  // namespace

std::shared_ptr<TrainingEngine> make_replicated_engine(const TrainingEngineSettings& settings) {
  const ComputeScope scope;
  return std::make_shared<ReplicatedEngine>(settings);
}

}  // namespace troupe
