#include "engines/training/transformer_engine.h"

#include <cmath>
#include <exception>
#include <optional>
#include <stdexcept>
#include <utility>

#include "engines/devices/devices.h"
#include "engines/model/families/families.h"
#include "engines/ops/common/autograd.h"
#include "engines/ops/common/tensors.h"
#include "engines/ops/compute_scope.h"
#include "engines/support/error.h"
#include "engines/training/gradient_exchange.h"
#include "engines/training/head_pass.h"
#include "engines/training/optimizer.h"
#include "engines/training/passes.h"

namespace troupe {
namespace {

class TransformerEngine final : public TrainingEngine {
 public:
  TransformerEngine(const TrainingEngineSettings& settings, DataParallel data_parallel)
      : settings_(settings),
        layout_(std::make_shared<ModelLayout>(read_architecture(settings.model), settings.head)),
        mesh_(settings.ranks, settings.tensor_parallel, data_parallel),
        transformer_(layout_, settings.placement, settings.recompute_activations,
                     {mesh_.tp_group, ResidualRows::split}),
        model_(layout_, settings, mesh_) {
    if (settings.frozen) return;
    optimizer_.emplace(model_.parameters(), optimizer_settings());
    if (mesh_.all) exchange_.emplace(mesh_, model_.parameters());
    offload_or_onload();
  }

  ForwardResult forward(const TrainingBatch& batch) override {
    const ComputeScope scope(settings_.placement);
    ForwardResult result;
    const auto read = [&](const MicroBatch& micro, const at::Tensor& hidden) {
      const HeadPass head(transformer_, model_.weights(), micro, batch.temperature, hidden);
      const at::Tensor outputs = head.outputs().logprobs.to(at::kCPU, at::kFloat);
      const float* next = floats(outputs);
      for (const TrainingResponse* response : micro.responses) {
        result.outputs.emplace_back(next, next + response->tokens.size());
        next += response->tokens.size();
      }
      return at::Tensor();
    };
    run({.transformer = transformer_, .model = model_, .head_pass = read},
        [&] { return pack(batch, [](const TrainingResponse&) { return true; }); });
    if (optimizer_ && !pending_.has_gradient) offload_or_onload();
    return result;
  }

  Totals accumulate(const TrainingBatch& batch, const Loss& loss) override {
    require_trainable();
    if (exchange_ && exchange_->has_begun()) throw std::logic_error("a step must follow the last batch");
    const ComputeScope scope(settings_.placement, /*record_gradients=*/true);
    Totals totals;
    const auto differentiate = [&](const MicroBatch& micro, const at::Tensor& hidden) {
      optimizer_->recycle_old_weights();  // As late as possible, to give the generator time to release them.
      const HeadPass head(transformer_, model_.weights(), micro, batch.temperature, hidden);
      at::Tensor gradient = head.backward(loss, totals);
      pending_.loss_is_finite = pending_.loss_is_finite && std::isfinite(totals[total::loss]);
      return gradient;
    };
    Passes passes{.transformer = transformer_, .model = model_, .head_pass = differentiate};
    // With FSDP or LoRA little is left to all-reduce, so it is sent all at once after the backward pass.
    const bool exchanges = exchange_ && pending_.last_batch;
    if (exchanges && !mesh_.shards() && !model_.trains_adapter()) {
      passes.on_layer_done = [this](Index layer) {
        exchange_->send_from(layout_->layers[layer].feed_forward.norm, model_.parameters());
      };
    }
    pending_.has_gradient = true;
    run(passes, [&] {
      check_loss_inputs(batch);
      return pack(batch, [&](const TrainingResponse& response) {
        return !std::exchange(pending_.any_response, true) || !loss.ignores(response);
      });
    });
    if (exchanges) send_whole_gradient();
    return totals;
  }

  void expect_last_batch() override { pending_.last_batch = true; }

  StepResult step(const StepRequest& request) override {
    require_trainable();
    if (exchange_) finish_exchange();
    const ComputeScope scope(settings_.placement);
    optimizer_->onload();
    const StepResult result = optimizer_->step(request, std::exchange(pending_, {}).loss_is_finite);
    offload_or_onload();
    return result;
  }

  std::shared_ptr<const NamedTensors> snapshot() override { return model_.snapshot(); }

  std::shared_ptr<const NamedTensors> gradients() override {
    require_trainable();
    if (exchange_) exchange_->wait();
    const ComputeScope scope(settings_.placement);
    return std::make_shared<ModelWeights>(
        model_.parameters().map([](const at::Tensor& weight) { return gradient_of(weight).clone(); }));
  }

  TrainerState state() override {
    require_trainable();
    const ComputeScope scope(settings_.placement);
    TrainerState state = optimizer_->state();
    state.weights = snapshot();
    return state;
  }

  void restore(const TrainerState& state) override {
    require_trainable();
    if (exchange_ && pending_.last_batch) finish_exchange();  // Other ranks may have begun the exchange.
    const ComputeScope scope(settings_.placement);
    ModelWeights parameters = model_.copy_of(*state.weights);
    optimizer_ = Optimizer(parameters, optimizer_settings(), model_.copy_of(*state.first_moments),
                           model_.copy_of(*state.second_moments), state.updates);
    model_.set_parameters(std::move(parameters));
    pending_ = {};
    offload_or_onload();
  }

 private:
  /// What has happened since the last step.
  struct Pending {
    bool has_gradient = false;
    bool any_response = false;
    bool loss_is_finite = true;
    bool last_batch = false;
  };

  [[nodiscard]] Optimizer::Settings optimizer_settings() const {
    return {.device = tensor_options(settings_.placement).device(),
            .offload = settings_.offload,
            .holders = mesh_.holders()};
  }

  void require_trainable() const {
    if (!optimizer_) throw std::logic_error("a frozen model only runs forward passes");
  }

  /// Between steps: offloads the parameters to the host under Offload::all, and otherwise keeps them on the device.
  void offload_or_onload() {
    if (optimizer_->offload()) {
      release_cached_memory(settings_.placement);
    } else {
      optimizer_->onload();
    }
  }

  void send_whole_gradient() {
    optimizer_->onload();
    optimizer_->recycle_old_weights();
    exchange_->send_from(0, model_.parameters());
  }

  /// Holds no core while it waits.
  void finish_exchange() {
    {
      const ComputeScope scope(settings_.placement);
      send_whole_gradient();
    }
    pending_.loss_is_finite = exchange_->finish(pending_.loss_is_finite);
  }

  [[nodiscard]] std::vector<MicroBatch> pack(const TrainingBatch& batch,
                                             const std::function<bool(const TrainingResponse&)>& wanted) const {
    check_batch(batch, layout_->architecture);
    return pack_micro_batches(batch, settings_.micro_batch_tokens, wanted, /*shares_prefixes=*/!mesh_.shards());
  }

  void run(const Passes& passes, const std::function<std::vector<MicroBatch>()>& make_micros) {
    if (optimizer_) optimizer_->onload();
    if (!mesh_.shards()) {
      passes.run(make_micros());
      return;
    }
    // The other data-parallel ranks need this rank's shards even if it refuses its batch.
    std::vector<MicroBatch> micros;
    std::exception_ptr refusal;
    try {
      micros = make_micros();
    } catch (const InputError&) {
      refusal = std::current_exception();
    }
    passes.run_in_rounds(micros, *mesh_.dp_group);
    if (refusal) std::rethrow_exception(refusal);
  }

  TrainingEngineSettings settings_;
  std::shared_ptr<const ModelLayout> layout_;
  Mesh mesh_;
  Transformer transformer_;
  TrainedModel model_;
  std::optional<Optimizer> optimizer_;        ///< None if frozen.
  std::optional<GradientExchange> exchange_;  ///< None for a single rank.
  Pending pending_;
};

}  // namespace

std::shared_ptr<TrainingEngine> make_replicated_engine(const TrainingEngineSettings& settings) {
  const ComputeScope scope(settings.placement);
  return std::make_shared<TransformerEngine>(settings, DataParallel::ddp);
}

std::shared_ptr<TrainingEngine> make_sharded_engine(const TrainingEngineSettings& settings) {
  const ComputeScope scope(settings.placement);
  return std::make_shared<TransformerEngine>(settings, DataParallel::fsdp);
}

}  // namespace troupe
