#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <memory>
#include <ranges>
#include <system_error>
#include <utility>

#include "engines/weights/finite_weights.h"
#include "pipelines/serve/models.h"

/// How a model leaves the server, and what is saved of it first.
namespace troupe {
namespace {

enum class SaveFault : std::uint8_t { other, disk, not_finite };

Problem with_note(const Problem& reason, const std::string& note) {
  return {.by_user = reason.by_user, .text = reason.text + "; " + note};
}

Problem with_place(const Problem& reason, const SavedPath& path) {
  return with_note(reason, "the model is saved, with its optimiser's state, as " + path.uri());
}

TextResult unloaded(const std::string& model) {
  return {{"type", "unload_model"}, {"model_id", model}};
}

}  // namespace

void Models::unload(const std::string& id, const Problem& reason, OnResult on_result) {
  Model& model = models_.at(find(id).info.id);
  if (model.gone) {
    on_result(unloaded(id));
    return;
  }
  model.leaving = reason;
  model.discarded = true;
  model.on_left.push_back(std::move(on_result));
  advance(model);
}

void Models::end_session(const std::string& session, const Problem& reason) {
  for (auto& [id, model] : models_) {
    if (session_of(id) != session || model.leaving) continue;
    model.leaving = reason;
    advance(model);
  }
}

void Models::retry_unloading() {
  for (Model& model : models_ | std::views::values) {
    if (!model.overstays || model.leaving) continue;
    model.leaving = std::exchange(model.overstays, std::nullopt);
    advance(model);
  }
}

void Models::close(const Problem& reason, std::function<void()> then) {
  closed_ = reason;
  on_closed_ = std::move(then);
  for (Model& model : models_ | std::views::values) {
    if (!model.leaving) model.leaving = reason;
    advance(model);
  }
  report_if_closed();
}

void Models::report_if_closed() {
  const auto is_gone = [](const Model& model) { return model.gone.has_value(); };
  if (on_closed_ && std::ranges::all_of(models_ | std::views::values, is_gone)) std::exchange(on_closed_, nullptr)();
}

void Models::lose_all(const Problem& reason) {
  for (Model& model : models_ | std::views::values) {
    if (closed_ && !model.gone && has_unsaved_steps(model)) ++tally_.lost;
    remove(model, reason);
  }
}

bool Models::is_saved(const Model& model) const {
  return model.saved_as && saved_.lasts(*model.saved_as);
}

bool Models::has_unsaved_steps(const Model& model) const {
  return model.has_stepped && !model.discarded && !is_saved(model);
}

void Models::leave(Model& model) {
  const Problem reason = *model.leaving;
  if (!has_unsaved_steps(model)) {
    remove(model, is_saved(model) ? with_place(reason, model.saved_as.value()) : reason);
    return;
  }
  SavedEntry entry{
      .path = {model.info.id, saved_kind::training, "unloaded"}, .model = model.info, .time = microseconds_now()};
  for (int number = 2; saved_.contains(entry.path); ++number) entry.path.name = fmt::format("unloaded-{}", number);
  const auto fault = std::make_shared<SaveFault>(SaveFault::other);
  const OnProblem failed = [this, &model, reason, fault](const Problem& problem) {
    if (model.gone) return;
    if (*fault == SaveFault::disk && !closed_ && !model.discarded) {
      spdlog::warn("the model {} stays loaded until it can be saved: {}", model.info.id, problem.text);
      model.overstays = std::exchange(model.leaving, std::nullopt);
      model.busy = false;
      advance(model);
      return;
    }
    if (closed_ && *fault != SaveFault::not_finite) ++tally_.lost;
    remove(model, with_note(reason, "the model could not be saved: " + problem.text));
  };
  const auto saved = [this, &model, reason, path = entry.path](Done) {
    if (closed_) ++tally_.saved;
    remove(model, with_place(reason, path));
  };
  const auto write = [=, this](const TrainerState& state) {
    const auto save = [this, entry, state, fault] {
      try {
        saved_.save(entry, state);
      } catch (const std::system_error&) {
        *fault = SaveFault::disk;
        throw;
      } catch (const NotFiniteError&) {
        *fault = SaveFault::not_finite;
        throw;
      }
    };
    roles_.in_background(save, saved, failed);
  };
  model.busy = true;
  roles_.state(model.number, write, failed);
}

void Models::remove(Model& model, const Problem& reason) {
  if (model.gone) return;
  model.gone = reason;
  roles_.drop(model.number);
  samplers_.end_model(model.info.id, reason);
  spdlog::info("unloaded the model {}: {}", model.info.id, reason.text);
  for (const Queued& queued : model.operations.abandon()) queued.on_result(reason);
  for (const OnResult& on_left : std::exchange(model.on_left, {})) on_left(unloaded(model.info.id));
  report_if_closed();
}

}  // namespace troupe
