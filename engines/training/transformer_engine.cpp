#include "engines/training/transformer_engine.h"

#include <cmath>
#include <exception>
#include <optional>
#include <stdexcept>
#include <utility>

#include "engines/devices/devices.h"
#include "engines/model/families/families.h"
#include "engines/ops/checks/checks.h"
#include "engines/ops/common/autograd.h"
#include "engines/ops/compute_scope.h"
#include "engines/ops/tensor_options.h"
#include "engines/support/error.h"
#include "engines/training/gradient_exchange.h"
#include "engines/training/gradient_log.h"
#include "engines/training/head_pass.h"
#include "engines/training/micro_batch_budget.h"
#include "engines/training/optimizer.h"
#include "engines/training/passes.h"

namespace troupe {
namespace {

StreamRole role_of(const TrainingEngineSettings& settings) {
  if (settings.head == Head::policy) return StreamRole::policy;
  return settings.frozen ? StreamRole::reward : StreamRole::critic;
}

class TransformerEngine final : public TrainingEngine {
 public:
  TransformerEngine(const TrainingEngineSettings& settings, DataParallel data_parallel)
      : settings_(settings),
        layout_(std::make_shared<ModelLayout>(read_architecture(settings.model), settings.head)),
        mesh_(settings.ranks, settings.tensor_parallel, data_parallel),
        transformer_(layout_, settings.placement, settings.recompute_activations,
                     {mesh_.tp_group, ResidualRows::split}),
        model_(layout_, settings, mesh_),
        budget_(settings.micro_batch_tokens, settings.placement, /*in_lockstep=*/mesh_.holders() != nullptr) {
    if (settings.balance_coef > 0 && layout_->architecture.routing.layers == 0) {
      throw InputError(settings.model.name + ": has no experts to balance; set balance_coef to 0");
    }
    if (settings.frozen) return;
    optimizer_.emplace(model_.parameters(), optimizer_settings());
    if (mesh_.all) exchange_.emplace(mesh_, model_.parameters());
    offload_or_onload();
  }

  ForwardResult forward(const TrainingBatch& batch) override {
    const ComputeScope scope(settings_.placement, role_of(settings_));
    ForwardResult result;
    const auto read = [&](const MicroBatch& micro, const at::Tensor& hidden) {
      HeadPass(transformer_, model_.weights(), micro, batch, hidden).forward(batch.likeliest, result);
      return at::Tensor();
    };
    budget_.fit([&](bool /*again*/) {
      result = {};
      run({.transformer = transformer_, .model = model_, .head_pass = read},
          [&] { return pack(batch, every_response); });
    });
    if (optimizer_ && !pending_.has_gradient) offload_or_onload();
    return result;
  }

  Totals accumulate(const TrainingBatch& batch, const Loss& loss) override {
    require_trainable();
    if (exchange_ && exchange_->has_begun()) throw std::logic_error("a step must follow the last batch");
    const ComputeScope scope(settings_.placement, role_of(settings_), /*record_gradients=*/true);
    const bool exchanges = exchange_ && pending_.last_batch;
    const bool had_response = pending_.any_response;
    pending_.has_gradient = true;
    LossRecord record;
    budget_.fit([&](bool again) {
      if (again) recompute_gradient();
      pending_.any_response = had_response;
      record = {};
      // With FSDP or LoRA little is left to all-reduce, so it is sent all at once after the backward pass.
      const bool overlaps = exchanges && !mesh_.shards() && !model_.trains_adapter();
      const std::vector<MicroBatch> micros =
          differentiate(batch, loss, record, overlaps, [&](const TrainingResponse& response) {
            return !std::exchange(pending_.any_response, true) || settings_.balance_coef > 0 || !loss.ignores(response);
          });
      record.unread.read_into(record.totals);
      if (mesh_.holders() == nullptr) pending_.log.add(batch, micros, record);
    });
    const auto sum = record.totals.find(total::loss);
    if (sum != record.totals.end() && !std::isfinite(sum->second)) pending_.loss_is_finite = false;
    if (exchanges) send_whole_gradient();
    return record.totals;
  }

  void expect_last_batch() override { pending_.last_batch = true; }

  StepResult step(const StepRequest& request) override {
    require_trainable();
    if (exchange_) finish_exchange();
    const ComputeScope scope(settings_.placement, role_of(settings_));
    optimizer_->onload();
    train_every_module();
    model_.parameters().drop_casts();
    const StepResult result = optimizer_->step(request, std::exchange(pending_, {}).loss_is_finite);
    offload_or_onload();
    return result;
  }

  std::shared_ptr<const NamedTensors> snapshot() override { return model_.snapshot(); }

  std::shared_ptr<const NamedTensors> gradients() override {
    require_trainable();
    const StreamScope on_stream(settings_.placement, role_of(settings_));
    if (exchange_) exchange_->wait();
    const ComputeScope scope(settings_.placement, role_of(settings_));
    return std::make_shared<ModelWeights>(
        model_.parameters().map([](const at::Tensor& weight) { return gradient_of(weight).clone(); }));
  }

  TrainerState state() override {
    require_trainable();
    const ComputeScope scope(settings_.placement, role_of(settings_));
    TrainerState state = optimizer_->state();
    state.weights = snapshot();
    return state;
  }

  void restore(const TrainerState& state) override {
    require_trainable();
    if (exchange_ && pending_.last_batch) finish_exchange();  // Other ranks may have begun the exchange.
    const ComputeScope scope(settings_.placement, role_of(settings_));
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
    GradientLog log;
  };

  using Wanted = std::function<bool(const TrainingResponse&)>;

  static bool every_response(const TrainingResponse& /*response*/) { return true; }

  /// Adds the batch's gradient. If it `overlaps`, each module's is all-reduced as soon as it is complete.
  std::vector<MicroBatch> differentiate(const TrainingBatch& batch, const Loss& loss, LossRecord& record, bool overlaps,
                                        const Wanted& wanted) {
    const auto through_head = [&](const MicroBatch& micro, const at::Tensor& hidden) {
      optimizer_->recycle_old_weights();  // As late as possible, to give the generator time to release them.
      return HeadPass(transformer_, model_.weights(), micro, batch, hidden).backward(loss, record);
    };
    Passes passes{.transformer = transformer_,
                  .model = model_,
                  .head_pass = through_head,
                  .router = {.routing = layout_->architecture.routing,
                             .balance_coef = settings_.balance_coef,
                             .totals = &record.unread}};
    if (overlaps) {
      passes.on_layer_done = [this](Index layer) {
        exchange_->send_from(layout_->layers[layer].feed_forward.earliest(), model_.parameters());
      };
    }
    return run(passes, [&] {
      check_loss_inputs(batch);
      return pack(batch, wanted);
    });
  }

  /// Brings the gradient back to what it was before a pass that failed. A module that is being all-reduced has its
  /// whole gradient already, and is frozen until the step.
  void recompute_gradient() {
    const ModelWeights& parameters = model_.parameters();
    for (ModuleId id = 0; id < parameters.layout().modules.size(); ++id) {
      const bool is_sent = exchange_ && id >= exchange_->first_sent();
      parameters.for_each_tensor(id, [is_sent](const at::Tensor& parameter, ShardSpec /*shard*/) {
        parameter.requires_grad_(!is_sent);
        if (!is_sent && parameter.grad().defined()) parameter.grad().zero_();
      });
    }
    pending_.log.replay([this](const TrainingBatch& batch, const Loss& loss) {
      LossRecord unused;
      differentiate(batch, loss, unused, /*overlaps=*/false, every_response);
    });
  }

  void train_every_module() const {
    for (const at::Tensor& parameter : model_.parameters().tensors()) parameter.requires_grad_();
  }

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
      model_.parameters().drop_casts();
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
    const StreamScope on_stream(settings_.placement, role_of(settings_));
    {
      const ComputeScope scope(settings_.placement, role_of(settings_));
      send_whole_gradient();
    }
    pending_.loss_is_finite = exchange_->finish(pending_.loss_is_finite);
  }

  [[nodiscard]] std::vector<MicroBatch> pack(const TrainingBatch& batch, const Wanted& wanted) {
    check_batch(batch, layout_->architecture);
    return budget_.pack(batch, wanted, /*shares_prefixes=*/!mesh_.shards());
  }

  std::vector<MicroBatch> run(const Passes& passes, const std::function<std::vector<MicroBatch>()>& make_micros) {
    std::vector<MicroBatch> micros;
    if (optimizer_) optimizer_->onload();
    if (!mesh_.shards()) {
      micros = make_micros();
      passes.run(micros);
      return micros;
    }
    // The other data-parallel ranks need this rank's shards even if it refuses its batch.
    std::exception_ptr refusal;
    try {
      micros = make_micros();
    } catch (const InputError&) {
      refusal = std::current_exception();
    }
    passes.run_in_rounds(micros, *mesh_.dp_group);
    if (refusal) std::rethrow_exception(refusal);
    return micros;
  }

  TrainingEngineSettings settings_;
  std::shared_ptr<const ModelLayout> layout_;
  Mesh mesh_;
  Transformer transformer_;
  TrainedModel model_;
  MicroBatchBudget budget_;
  std::optional<Optimizer> optimizer_;        ///< None if frozen.
  std::optional<GradientExchange> exchange_;  ///< None for a single rank.
  Pending pending_;
};

std::shared_ptr<TrainingEngine> make_engine(const TrainingEngineSettings& settings, DataParallel parallel) {
  const ComputeScope scope(settings.placement, role_of(settings));
  check_fused_operations(settings.placement);
  return std::make_shared<TransformerEngine>(settings, parallel);
}

}  // namespace

std::shared_ptr<TrainingEngine> make_replicated_engine(const TrainingEngineSettings& settings) {
  return make_engine(settings, DataParallel::ddp);
}

std::shared_ptr<TrainingEngine> make_sharded_engine(const TrainingEngineSettings& settings) {
  return make_engine(settings, DataParallel::fsdp);
}

}  // namespace troupe
