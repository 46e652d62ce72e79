#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <memory>
#include <numeric>
#include <utility>

#include "engines/algorithms/loss_outputs.h"
#include "pipelines/serve/models.h"

/// What each of a model's operations does.
namespace troupe {
namespace {

std::vector<float> end_to_end(const std::vector<std::vector<float>>& parts) {
  std::vector<float> all;
  for (const std::vector<float>& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

void forward(RoleClient& roles, std::int64_t model, TrainingBatch batch, const RoleClient::Then<BatchOutputs>& then,
             const OnProblem& otherwise) {
  const auto join = [then](const ForwardResult& result) {
    then({.outputs = end_to_end(result.outputs), .candidates = end_to_end(result.candidates)});
  };
  roles.forward(model, std::move(batch), join, otherwise);
}

/// `loss` is the trainer's, if it has computed one.
PassResult pass_result(std::vector<DatumOutputs> outputs, std::optional<double> loss, bool critic) {
  PassResult result{.name = critic ? "values" : "logprobs", .outputs = std::move(outputs)};
  if (result.outputs.front().losses.empty()) return result;
  double sum = 0;
  for (const DatumOutputs& datum : result.outputs) sum = std::accumulate(datum.losses.begin(), datum.losses.end(), sum);
  result.metrics["loss:sum"] = loss.value_or(sum);
  if (critic) result.metrics["loss:mean"] = loss.value_or(sum) / static_cast<double>(result.outputs.size());
  return result;
}

std::string describe(const ModelRecipe& recipe) {
  std::string text = fmt::format("a {} of LoRA rank {}", recipe.critic ? "critic" : "policy", recipe.lora_rank);
  for (const std::string& target : recipe.lora_targets) text += ", " + target;
  return text;
}

}  // namespace

void Models::run(Model& model, const RefusedOperation& operation, const OnResult& /*finish*/) {
  if (operation.backward) model.sums.spoilt = Problem{.text = operation.cause};
  throw InputError(operation.cause);
}

void Models::run(Model& model, Pass pass, const OnResult& finish) {
  const bool backward = pass.backward;
  // The SDK sends a large batch as several requests, and nothing says which belong together.
  const OnProblem fail = [finish, backward, &model](const Problem& problem) {
    if (backward) model.sums.spoilt = problem;
    finish(problem);
  };
  if (pass.loss == stable_reinforce) find_records(pass);
  const bool critic = model.info.recipe.critic;
  const auto plan = std::make_shared<PassPlan>();
  const auto make_plan = [plan, given = std::make_shared<Pass>(std::move(pass)),
                          limits = critic ? settings_.critic_limits : settings_.limits,
                          critic] { *plan = plan_pass(std::exchange(*given, {}), limits, critic); };
  roles_.in_background(make_plan, [=, this, &model](Done) { compute(model, plan, backward, finish, fail); }, fail);
}

void Models::find_records(Pass& pass) {
  if (!std::exchange(explained_stable_reinforce_, true)) {
    spdlog::info(
        "the hosted service's stable_reinforce is published only in part; this server's is score centering over "
        "the sampler's {} likeliest tokens, with the published KL term",
        recorded_ids);
  }
  for (Datum& datum : pass.data) {
    for (ProvenanceSpan& span : datum.provenance) {
      if (span.sampled) span.record = samplers_.record_of(span.sequence);
    }
  }
}

void Models::compute(Model& model, const std::shared_ptr<PassPlan>& plan, bool backward, const OnResult& finish,
                     const OnProblem& fail) {
  const bool critic = model.info.recipe.critic;
  const auto unweighted = std::make_shared<BatchOutputs>();
  const auto report = [=, this](BatchOutputs weighted, std::optional<double> loss) {
    const auto result = std::make_shared<PassResult>();
    const auto gather = [=, scored = std::make_shared<BatchOutputs>(std::move(weighted))] {
      *result = pass_result(plan->by_datum(*unweighted, *scored), loss, critic);
    };
    roles_.in_background(gather, [=](Done) { finish(std::move(*result)); }, fail);
  };
  const auto without_gradient = [=](BatchOutputs scored) { report(std::move(scored), std::nullopt); };
  const auto with_gradient = [=, &model](AccumulateResult result) {
    model.sums.loss += result.totals[total::loss];
    model.sums.tokens += plan->tokens;
    model.sums.datums += std::ssize(plan->places);
    report({std::move(result.outputs), std::move(result.candidates)}, result.totals[total::loss]);
  };
  const auto weigh = [=, this, number = model.number](BatchOutputs scored) {
    *unweighted = std::move(scored);
    if (backward) {
      roles_.accumulate(number, {.batch = plan->weighted, .loss = plan->loss, .with_outputs = true}, with_gradient,
                        fail);
    } else {
      forward(roles_, number, plan->weighted, without_gradient, fail);
    }
  };
  if (plan->unweighted.groups.empty()) {
    weigh({});
  } else {
    forward(roles_, model.number, std::move(plan->unweighted), weigh, fail);
  }
}

void Models::run(Model& model, const OptimizerSettings& optimizer, const OnResult& finish) {
  const Sums sums = std::exchange(model.sums, {});
  if (sums.spoilt) {
    const Problem skipped{
        .by_user = sums.spoilt->by_user,
        .text =
            "the step was skipped and its gradient dropped, so send its whole batch again; a backward pass failed: " +
            sums.spoilt->text};
    const auto clear = [=, this, number = model.number](TrainerState state) {
      roles_.restore(number, std::move(state), [=](Done) { finish(skipped); }, finish);
    };
    roles_.state(model.number, clear, finish);
    return;
  }
  const auto report = [=, this, &model](StepResult result) {
    if (!result.applied) {
      throw InputError("the loss or the gradient was not finite, so the step was skipped and its gradient dropped");
    }
    model.has_stepped = true;
    model.saved_as.reset();
    samplers_.note_step(session_of(model.info.id));
    record_step(model, sums, optimizer.lr, result.grad_norm);
    finish(StepMetrics{{{"grad_norm", result.grad_norm}}});
  };
  const double denominator = model.info.recipe.critic ? static_cast<double>(sums.datums) : 1.0;
  roles_.step(model.number, {.optimizer = optimizer, .denominator = denominator}, report, finish);
}

void Models::record_step(const Model& model, const Sums& sums, double lr, double grad_norm) {
  const bool critic = model.info.recipe.critic;
  const std::string role = critic ? "critic/" : "policy/";
  const double count = critic ? static_cast<double>(std::max<std::int64_t>(sums.datums, 1)) : 1.0;
  const Metrics metrics{{role + "loss", sums.loss / count},
                        {role + "grad_norm", grad_norm},
                        {role + "lr", lr},
                        {"tokens/trained", static_cast<double>(sums.tokens)},
                        {"time/step", std::exchange(step_time_, {}).seconds()}};
  roles_.report_step(++step_);
  try {
    observer_.on_step(step_, metrics, {});
    observer_.on_row(step_, metrics);
  } catch (const std::exception& error) {
    // The step has been applied, and its client must not think otherwise.
    spdlog::warn("the metrics of step {} were not recorded: {}", step_, error.what());
  }
}

void Models::run(Model& model, const SaveOperation& operation, const OnResult& finish) {
  const bool is_training = operation.path.kind == saved_kind::training;
  if (!operation.overwrite && saved_.contains(operation.path)) {
    throw InputError(operation.path.uri() + " exists; choose another name, or " +
                     (is_training ? "pass overwrite=True" : "delete it first"));
  }
  SavedEntry entry{
      .path = operation.path, .model = model.info, .metadata = operation.metadata, .time = microseconds_now()};
  if (operation.ttl_seconds) entry.expires = entry.time + (*operation.ttl_seconds * 1'000'000);
  const auto report = [=, this, &model](Done) {
    if (is_training && (!entry.expires || !is_saved(model))) model.saved_as = entry.path;
    finish(TextResult{{"path", entry.path.uri()}});
  };
  const auto write = [=, this](const TrainerState& state) {
    roles_.in_background([this, entry, state, encrypt = operation.encrypt] { saved_.save(entry, state, encrypt); },
                         report, finish);
  };
  if (is_training) {
    roles_.state(model.number, write, finish);
  } else if (model.info.recipe.critic) {
    roles_.state(model.number, [write](const TrainerState& state) { write({.weights = state.weights}); }, finish);
  } else {
    roles_.snapshot(model.number, [write](const WeightSnapshot& taken) { write({.weights = taken.tensors}); }, finish);
  }
}

void Models::run(Model& model, const SamplerOperation& operation, const OnResult& finish) {
  if (model.info.recipe.critic) throw InputError("a critic cannot sample");
  const auto adopt = [=, this, &model](WeightSnapshot snapshot) {
    if (model.leaving) throw InputError(model.leaving->text);
    const std::string id = operation.inflight
                               ? samplers_.update_inflight(model.info, operation.number, std::move(snapshot))
                               : samplers_.adopt(model.info, operation.number, std::move(snapshot));
    finish(TextResult{{"sampling_session_id", id}});
  };
  samplers_.when_disk_keeps_up([=, this, number = model.number] { roles_.snapshot(number, adopt, finish); });
}

void Models::run(Model& model, const LoadOperation& operation, const OnResult& finish) {
  const SavedEntry entry = saved_.find(operation.path);
  const std::string uri = operation.path.uri();
  if (describe(entry.model.recipe) != describe(model.info.recipe)) {
    throw InputError(fmt::format("{} holds {}, and this model is {}", uri, describe(entry.model.recipe),
                                 describe(model.info.recipe)));
  }
  if (operation.optimizer && operation.path.kind != saved_kind::training) {
    throw InputError(uri + " has no optimiser state; load it without, or load what save_state wrote");
  }
  const auto state = std::make_shared<TrainerState>();
  const auto report = [=, &model](Done) {
    model.sums = {};
    model.has_stepped = false;
    model.saved_as.reset();
    finish(TextResult{{"type", "load_weights"}, {"path", uri}, {"model_id", model.info.id}});
  };
  const auto restore = [=, this, number = model.number](Done) {
    roles_.restore(number, operation.optimizer ? *state : TrainerState{.weights = state->weights}, report, finish);
  };
  roles_.in_background([this, state, entry] { *state = saved_.load(entry); }, restore, finish);
}

}  // namespace troupe
