#include "pipelines/serve/models.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <ranges>
#include <utility>

namespace troupe {

Models::Models(RoleClient& roles, const SavedModels& saved, Samplers& samplers, RunObserver& observer,
               ModelsSettings settings)
    : roles_(roles),
      saved_(saved),
      samplers_(samplers),
      observer_(observer),
      settings_(settings),
      step_(settings.last_step) {
  roles_.report_step(step_);
}

const Models::Model& Models::find(const std::string& id) const {
  const auto found = models_.find(id);
  if (found != models_.end()) return found->second;
  const std::string absent = "there is no model " + id + "; only checkpoints outlive the server";
  for (const SavedEntry& entry : saved_.list()) {
    if (entry.path.model == id && entry.path.kind == saved_kind::training) {
      throw NotFound(absent + ", and its newest state is " + entry.path.uri());
    }
  }
  throw NotFound(absent);
}

bool Models::has_seen(const std::string& id, std::int64_t number) const {
  return find(id).operations.has_seen(number);
}

std::vector<std::pair<ModelInfo, std::int64_t>> Models::list() const {
  std::vector<std::pair<ModelInfo, std::int64_t>> all;
  for (const Model& model : models_ | std::views::values) all.emplace_back(model.info, model.last_operation_time);
  return all;
}

void Models::create(const ModelInfo& info, const std::optional<LoadOperation>& start, const OnResult& on_result) {
  if (closed_) throw InputError(closed_->text);
  const auto stays = [](const auto& entry) { return !entry.second.gone && !entry.second.leaving; };
  if (std::ranges::count_if(models_, stays) >= settings_.most) {
    throw InputError(fmt::format(
        "the server already holds serve.max_models ({}) models; close a client, unload a model or raise that key",
        settings_.most));
  }
  Model& model =
      models_[info.id] = {.info = info, .number = roles_.new_model(), .last_operation_time = microseconds_now()};
  const OnResult finish = [this, &model, on_result](Result result) {
    if (const auto* const problem = std::get_if<Problem>(&result)) remove(model, *problem);
    on_result(std::move(result));
    model.busy = false;
    advance(model);
  };
  const auto created = [this, &model, start, finish](Done) {
    const ModelRecipe& recipe = model.info.recipe;
    spdlog::info("created the {} {}, with LoRA rank {}", recipe.critic ? "critic" : "model", model.info.id,
                 recipe.lora_rank);
    if (start) {
      run(model, *start, finish);
    } else {
      finish(TextResult{{"type", "create_model"}, {"model_id", model.info.id}});
    }
  };
  roles_.create(model.number, info.recipe, created, finish);
}

void Models::submit(const std::string& id, std::int64_t number, ModelOperation operation, OnResult on_result) {
  Model& model = models_.at(find(id).info.id);
  model.operations.add(number, {std::move(operation), std::move(on_result)});
  model.quiet = {};
  model.overstays.reset();
  model.last_operation_time = microseconds_now();
  advance(model);
}

void Models::advance(Model& model) {
  if (model.gone) {
    for (const Queued& queued : model.operations.abandon()) queued.on_result(*model.gone);
    return;
  }
  while (!model.busy) {
    std::optional<Queued> next = closed_ ? std::nullopt : model.operations.take();
    if (!next) {
      if (model.leaving) leave(model);
      return;
    }
    // An operation that fails at once throws. Any other finishes later, never within `run`.
    const OnResult finish = [this, &model, on_result = next->on_result](Result result) {
      on_result(std::move(result));
      model.busy = false;
      advance(model);
    };
    try {
      std::visit([&](auto&& operation) { this->run(model, std::forward<decltype(operation)>(operation), finish); },
                 std::move(next->operation));
      model.busy = true;
    } catch (const InputError& error) {
      next->on_result(Problem{.text = error.what()});
    } catch (const std::exception& error) {
      next->on_result(Problem{.by_user = false, .text = error.what()});
    }
  }
}

void Models::abandon_gaps(double seconds) {
  for (Model& model : models_ | std::views::values) {
    if (!model.operations.is_stuck() || model.quiet.seconds() < seconds) continue;
    const Problem problem{.text = fmt::format("the request with seq_id {} never came, so those after it did not run",
                                              model.operations.missing())};
    bool loses_gradient = true;  // What never came may have been part of the next step's batch.
    for (const Queued& queued : model.operations.abandon()) {
      loses_gradient = !std::holds_alternative<OptimizerSettings>(queued.operation);
      queued.on_result(problem);
    }
    if (loses_gradient || model.busy || model.sums.datums > 0) model.sums.spoilt = problem;
  }
}

}  // namespace troupe
