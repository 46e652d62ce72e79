#include <spdlog/spdlog.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "engines/support/random_id.h"
#include "engines/weights/model_io.h"
#include "pipelines/serve/samplers.h"

/// How the samplers' weights move between memory and disk.
namespace troupe {

void Samplers::touch(Weights& weights) {
  weights.last_use = ++uses_;
  weights.last_step = steps_of(weights.owner.id);
}

void Samplers::hold(const WeightsPtr& weights, WeightSnapshot snapshot) {
  snapshot.tensors = without_master_weights(std::move(snapshot.tensors));
  roles_.publish(snapshot);
  if (!weights->snapshot) held_.push_back(weights);
  weights->snapshot = std::move(snapshot);
  touch(*weights);
  evict(weights->owner.id);
}

void Samplers::evict(const std::string& owner) {
  std::vector<WeightsPtr> own;
  std::ranges::copy_if(held_, std::back_inserter(own),
                       [&](const WeightsPtr& weights) { return weights->owner.id == owner && !weights->inflight; });
  std::ranges::sort(own, std::greater(), [](const WeightsPtr& weights) { return weights->last_use; });
  for (auto at = static_cast<std::size_t>(config_.serve.max_samplers); at < own.size(); ++at) {
    const WeightsPtr& weights = own[at];
    if (weights->users > 0 || weights->writing) continue;
    if (weights->is_adopted() && !weights->saved) {
      write(weights);
    } else {
      weights->snapshot.reset();
      std::erase(held_, weights);
    }
  }
}

/// The weights stay in memory, and in use, until their copy is whole.
void Samplers::write(const WeightsPtr& weights) {
  if (static_cast<double>(copy_bytes_[weights->owner.id]) >= disk_budget()) {
    forget(weights);
    return;
  }
  weights->writing = true;
  ++writes_;
  const SavedEntry entry{.path = {"all", saved_kind::sampler, random_id()}, .model = weights->owner};
  const auto end = [this, weights] {
    weights->writing = false;
    --writes_;
    for (std::function<void()>& job : std::exchange(awaiting_disk_, {})) when_disk_keeps_up(std::move(job));
  };
  const auto written = [this, weights, end, path = entry.path](Done) {
    weights->saved = evicted_.find(path);
    copy_bytes_[weights->owner.id] = weights->disk_bytes = evicted_.bytes(path);
    on_disk_.push_back(weights);
    end();
    if (weights->gone) remove_copy(*weights);
    evict(weights->owner.id);
    fit_disk_budget();
  };
  const auto failed = [this, weights, end](const Problem& problem) {
    if (weights->writing) end();
    if (weights->gone || weights->users > 0) return;
    spdlog::warn("the sampler {} is lost, since it could not be moved to disk: {}", weights->id, problem.text);
    release([&](const Weights& other) { return &other == weights.get(); },
            {.by_user = false, .text = "this sampling client was evicted, and could not be written: " + problem.text});
  };
  const TrainerState state{.weights = weights->snapshot.value().tensors};
  roles_.in_background([this, entry, state] { evicted_.save(entry, state); }, written, failed);
}

void Samplers::when_disk_keeps_up(std::function<void()> job) {
  if (writes_ > 1) {
    awaiting_disk_.push_back(std::move(job));
  } else {
    job();
  }
}

/// Copies take at most half of what the disk would have free without them, since checkpoints matter more.
double Samplers::disk_budget() const {
  std::error_code unknown;
  auto spare = static_cast<double>(std::filesystem::space(evicted_folder_.parent_path(), unknown).available);
  for (const WeightsPtr& weights : on_disk_) spare += static_cast<double>(weights->disk_bytes);
  return std::min(config_.serve.sampler_disk_gb * bytes_per_gib, spare / 2);
}

void Samplers::fit_disk_budget() {
  std::vector<WeightsPtr> newest_first = on_disk_;
  std::ranges::sort(newest_first, std::greater(), [](const WeightsPtr& weights) { return weights->last_use; });
  const double budget = disk_budget();
  double room = budget;
  for (const WeightsPtr& weights : newest_first) {
    // A copy that could never fit must not crowd out the older ones.
    if (const auto bytes = static_cast<double>(weights->disk_bytes); bytes <= budget) {
      room -= bytes;
      if (room >= 0) continue;
    }
    if (weights->snapshot) {
      remove_copy(*weights);
    } else if (weights->users == 0) {
      forget(weights);
    }
  }
}

void Samplers::note_step(const std::string& session) {
  const std::int64_t oldest = ++steps_[session] - config_.serve.max_idle_steps;
  records_.forget_unused_since(session, oldest);
  for (const WeightsPtr& weights : std::vector(on_disk_)) {
    const bool is_idle = weights->last_step < oldest && weights->users == 0 && !weights->snapshot;
    if (is_idle && weights->owner.id.starts_with(session)) forget(weights);
  }
}

/// Nothing of the sampler stays, since a loop makes one at every step.
void Samplers::forget(const WeightsPtr& weights) {
  samplers_.erase(weights->id);
  weights->gone = {.text = "this sampling client was evicted"};
  weights->snapshot.reset();
  std::erase(held_, weights);
  remove_copy(*weights);
}

void Samplers::remove_copy(Weights& weights) {
  if (const std::optional<SavedEntry> entry = std::exchange(weights.saved, std::nullopt)) {
    std::error_code ignored;
    std::filesystem::remove_all(evicted_.folder(entry->path), ignored);
    std::erase_if(on_disk_, [&](const WeightsPtr& other) { return other.get() == &weights; });
  }
}

void Samplers::release(const std::function<bool(const Weights&)>& which, const Problem& reason) {
  for (const std::vector<WeightsPtr>& place : {held_, on_disk_}) {
    for (const WeightsPtr& weights : place) {
      if (!which(*weights)) continue;
      weights->snapshot.reset();
      if (!weights->is_adopted()) continue;
      weights->gone = reason;
      remove_copy(*weights);
    }
  }
  std::erase_if(held_, [](const WeightsPtr& weights) { return !weights->snapshot; });
}

/// A checkpoint passes through a trainer, and so reaches the generators as any other weights do.
void Samplers::load(const WeightsPtr& weights) {
  const std::int64_t model = weights->saved ? roles_.new_model() : 0;
  const auto end = [this, weights, model] {
    weights->loading = false;
    if (model != 0) roles_.drop(model);
  };
  const OnProblem fail = [this, weights, end](const Problem& problem) {
    end();
    fail_queued([&](const Job& job) { return job.weights == weights; }, problem);
    dispatch();
  };
  const auto take = [this, weights, end](WeightSnapshot snapshot) {
    end();
    if (!weights->gone) hold(weights, std::move(snapshot));
    dispatch();
  };
  const auto snapshot = [=, this](Done) { roles_.snapshot(model, take, fail); };
  if (!weights->saved) {
    snapshot({});
    return;
  }
  const SavedEntry entry = *weights->saved;
  const SavedModels* const store = weights->is_adopted() ? &evicted_ : &saved_;
  const auto state = std::make_shared<TrainerState>();
  const auto restore = [=, this](Done) { roles_.restore(model, {.weights = state->weights}, snapshot, fail); };
  const auto create = [=, this](Done) { roles_.create(model, entry.model.recipe, restore, fail); };
  roles_.in_background([store, state, entry] { *state = store->load(entry); }, create, fail);
}

}  // namespace troupe
