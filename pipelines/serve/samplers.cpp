#include "pipelines/serve/samplers.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "engines/support/random.h"
#include "pipelines/serve/frozen_generator.h"
#include "pipelines/serve/server_run.h"
#include "pipelines/serve/sliced_group.h"

namespace troupe {
namespace {

/// Batches queued at each generator, so that none goes idle while results are in transit. The rest wait here, and can
/// be dropped.
constexpr std::int64_t batches_in_flight = 4;
constexpr std::string_view inflight_mark = ":inflight:";

/// All the inflight clients of a model are one sampler.
std::string sampler_key(const std::string& id) {
  const std::size_t mark = id.find(inflight_mark);
  return mark == std::string::npos ? id : id.substr(0, mark + inflight_mark.size());
}

}  // namespace

Samplers::Samplers(RoleClient& roles, const ServerRun& run)
    : roles_(roles),
      config_(run.plan().config),
      base_(run.bases().front()),
      saved_(run.saved()),
      evicted_folder_(run.folder() / "evicted-samplers"),
      evicted_(saved_.in_folder(evicted_folder_)),
      records_(static_cast<std::int64_t>(config_.serve.recorded_gb * bytes_per_gib)) {
  std::filesystem::remove_all(evicted_folder_);
}

Samplers::~Samplers() {
  std::error_code ignored;
  std::filesystem::remove_all(evicted_folder_, ignored);
}

const Samplers::Sampler& Samplers::find(const std::string& id) const {
  const auto found = samplers_.find(sampler_key(id));
  if (found != samplers_.end()) return found->second;
  if (!steps_.contains(session_of(id))) {
    throw NotFound("there is no sampling session " + id + "; none outlives the server");
  }
  throw NotFound(fmt::format(
      "there is no sampling session {}; one that is evicted to disk is kept only within serve.sampler_disk_gb ({}) and "
      "serve.max_idle_steps ({}), so raise those, or name the weights with save_weights_for_sampler",
      id, config_.serve.sampler_disk_gb, config_.serve.max_idle_steps));
}

std::int64_t Samplers::steps_of(const std::string& id) const {
  const auto found = steps_.find(session_of(id));
  return found == steps_.end() ? 0 : found->second;
}

void Samplers::open(const std::string& id, const Source& source) {
  const bool is_further = source.base != &base_;
  std::optional<SavedEntry> entry;
  if (const auto& path = source.path) {
    if (is_further)
      throw InputError("this server's checkpoints are of " + base_.name + ", not of " + source.base->name);
    entry = saved_.find(SavedPath::parse(*path));
    if (entry->model.recipe.critic) throw InputError(*path + " is a critic, which cannot sample");
  }
  WeightsPtr& weights = loadable_[entry ? fmt::format("{} {}", entry->path.uri(), entry->time) : source.base->name];
  if (!weights) {
    weights = std::make_shared<Weights>(Weights{.saved = std::move(entry)});
    if (is_further) {
      generators_.push_back(std::make_unique<FrozenGenerator>(config_, source.base->model, roles_));
      weights->generator = generators_.back().get();
    }
  }
  samplers_[id] = {.source = source, .weights = weights};
}

std::string Samplers::adopt(const ModelInfo& model, std::int64_t number, WeightSnapshot snapshot) {
  std::string id = fmt::format("{}:sample:{}", model.id, number);
  const auto weights = std::make_shared<Weights>(Weights{.id = id, .owner = model});
  steps_.try_emplace(session_of(id));
  samplers_[id] = {.source = {.base = &base_}, .weights = weights};
  hold(weights, std::move(snapshot));
  return id;
}

std::string Samplers::update_inflight(const ModelInfo& model, std::int64_t number, WeightSnapshot snapshot) {
  std::string id = fmt::format("{}{}{}", model.id, inflight_mark, number);
  Sampler& sampler = samplers_[sampler_key(id)];
  if (!sampler.weights) {
    sampler = {.source = {.base = &base_},
               .weights = std::make_shared<Weights>(Weights{.owner = model, .inflight = true})};
  }
  hold(sampler.weights, std::move(snapshot));
  return id;
}

void Samplers::sample(const std::string& id, const std::string& request, SampleOperation operation,
                      const OnResult& on_result) {
  const std::int64_t vocabulary = limits_of(source_of(id).base->model).vocabulary;
  const auto recorded = static_cast<std::int32_t>(std::min<std::int64_t>(recorded_ids, vocabulary));
  operation.request.record_likeliest = std::max(operation.likeliest, operation.records ? recorded : 0);
  SampleOperation wanted = operation;
  wanted.request = {.score_prompt = operation.request.score_prompt};
  auto then = [this, on_result, request, wanted](SampledGroup group) {
    for (std::size_t index = 0; wanted.records && index < group.responses.size(); ++index) {
      records_.add(sequence_id(request, index), sample_record(group.responses[index]), steps_of(request));
    }
    on_result(sample_result(wanted, std::move(group)));
  };
  enqueue(id, std::move(operation), std::move(then), on_result);
}

void Samplers::generate(const std::string& id, SampleRequest request, RoleClient::Then<SampledGroup> then,
                        OnProblem otherwise) {
  const auto samples = static_cast<std::int32_t>(request.draws.size());
  auto without_kept = [next = std::move(then)](SampledGroup group) {
    for (Response& response : group.responses) response.kept = {};
    next(std::move(group));
  };
  enqueue(id, {.request = std::move(request), .samples = samples}, std::move(without_kept), std::move(otherwise));
}

std::shared_ptr<const SampleRecord> Samplers::record_of(const std::string& sequence) {
  return records_.use(sequence, steps_of(sequence));
}

void Samplers::enqueue(const std::string& id, SampleOperation operation, RoleClient::Then<SampledGroup> then,
                       OnProblem otherwise) {
  const Sampler& sampler = find(id);
  check_operation(operation, limits_of(sampler.source.base->model));
  ++sampler.weights->users;
  touch(*sampler.weights);
  queue_.push_back({session_of(id), sampler.weights, std::move(operation), std::move(then), std::move(otherwise)});
  dispatch();
}

void Samplers::dispatch() {
  const std::int64_t window = batches_in_flight * config_.generator.max_batch.value * config_.generator.workers;
  while (!queue_.empty() && in_flight_ < window) {
    const WeightsPtr weights = queue_.front().weights;
    if (weights->snapshot || weights->generator != nullptr) {
      Job job = std::move(queue_.front());
      queue_.pop_front();
      send(std::move(job));
    } else if (const auto& gone = weights->gone) {
      fail_queued([&](const Job& job) { return job.weights == weights; }, *gone);
    } else {
      if (!std::exchange(weights->loading, true)) load(weights);
      return;
    }
  }
}

void Samplers::send(Job job) {
  const std::int64_t responses = job.operation.samples;
  for (std::uint64_t index = job.operation.request.draws.size(); std::cmp_less(index, responses); ++index) {
    job.operation.request.draws.push_back(
        {.seed = random_bits({job.operation.seed, index}), .max_new_tokens = job.operation.max_tokens});
  }
  in_flight_ += responses;
  const auto finishing = [this, responses, weights = job.weights](auto tell) {
    return [this, responses, weights, tell = std::move(tell)](auto&& outcome) {
      in_flight_ -= responses;
      tell(std::forward<decltype(outcome)>(outcome));
      if (--weights->users == 0) evict(weights->owner.id);
      dispatch();
    };
  };
  const Generate generate = [this, weights = job.weights](SampleRequest request, RoleClient::Then<SampledGroup> then,
                                                          OnProblem otherwise) {
    if (weights->generator != nullptr) {
      weights->generator->generate(std::move(request), std::move(then), std::move(otherwise));
    } else if (const auto& gone = weights->gone) {
      otherwise(*gone);
    } else {
      roles_.generate({.sample = std::move(request), .pinned = weights->snapshot}, std::move(then),
                      std::move(otherwise));
    }
  };
  SampleRequest& request = job.operation.request;
  if (job.weights->inflight) {
    generate_in_slices(generate, std::move(request), limits_of(base_.model).context, finishing(std::move(job.then)),
                       finishing(std::move(job.otherwise)));
  } else {
    generate(std::move(request), finishing(std::move(job.then)), finishing(std::move(job.otherwise)));
  }
}

void Samplers::fail_queued(const std::function<bool(const Job&)>& which, const Problem& problem) {
  for (Job& job : std::exchange(queue_, {})) {
    if (which(job)) {
      --job.weights->users;
      job.otherwise(problem);
    } else {
      queue_.push_back(std::move(job));
    }
  }
}

void Samplers::end_model(const std::string& model, const Problem& reason) {
  fail_queued([&](const Job& job) { return job.weights->owner.id == model; }, reason);
  release([&](const Weights& weights) { return weights.owner.id == model; }, reason);
}

void Samplers::end_session(const std::string& session, const Problem& reason) {
  fail_queued([&](const Job& job) { return job.session == session; }, reason);
  release([&](const Weights& weights) { return session_of(weights.owner.id) == session; }, reason);
  records_.forget_unused_since(session, INT64_MAX);
  dispatch();
}

void Samplers::lose_weights(const Problem& reason) {
  fail_queued([](const Job&) { return true; }, reason);
  release([](const Weights&) { return true; }, reason);
}

}  // namespace troupe
