#include "pipelines/serve/samplers.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "engines/support/random.h"

namespace troupe {
namespace {

/// What the protocol puts in the places of a row that was not scored.
constexpr float no_logprob = -99999;

void check_operation(const SampleOperation& operation, ModelLimits limits) {
  const SampleRequest& request = operation.request;
  const SamplingSettings& sampling = request.sampling;
  if (request.prompt.empty()) throw InputError("prompt has no tokens");
  if (std::ssize(request.prompt) >= limits.context) {
    throw InputError(fmt::format("prompt has {} tokens, which leave no room in the model's context of {}",
                                 request.prompt.size(), limits.context));
  }
  check_vocabulary("prompt", request.prompt, limits);
  check_vocabulary("stop", sampling.stop_tokens, limits);
  if (sampling.temperature < 0) throw InputError("temperature must be at least 0");
  if (sampling.top_p <= 0 || sampling.top_p > 1) throw InputError("top_p must be above 0 and at most 1");
  if (std::ranges::any_of(sampling.stop, &std::string::empty)) throw InputError("a stop string must not be empty");
}

/// Gives the first token a row too, and blanks all but the last `scored` rows.
PromptScores padded(PromptScores scores, std::size_t width, std::optional<std::int64_t> scored) {
  scores.logprobs.insert(scores.logprobs.begin(), 0);
  scores.likeliest.insert(scores.likeliest.begin(), width, 0);
  scores.likeliest_logprobs.insert(scores.likeliest_logprobs.begin(), width, 0);
  const std::int64_t rows = std::ssize(scores.logprobs);
  const auto blank = static_cast<std::size_t>(std::max<std::int64_t>(1, rows - scored.value_or(rows)));
  std::fill_n(scores.logprobs.begin(), blank, std::numeric_limits<float>::quiet_NaN());
  std::fill_n(scores.likeliest.begin(), blank * width, 0);
  std::fill_n(scores.likeliest_logprobs.begin(), blank * width, no_logprob);
  return scores;
}

}  // namespace

std::int64_t result_bytes(const SampleOperation& operation, ModelLimits limits) {
  const std::int64_t prompt = std::min(std::ssize(operation.request.prompt), limits.context);
  const std::int64_t tokens = std::min<std::int64_t>(operation.max_tokens, limits.context - prompt);
  const std::int64_t scores = operation.request.score_prompt ? prompt * (1 + *operation.request.score_prompt) : 0;
  return (operation.samples * (bytes_of_response + (tokens * bytes_of_scored_token))) +
         (scores * bytes_of_scored_token);
}

const Samplers::Sampler& Samplers::find(const std::string& id) const {
  const auto found = samplers_.find(id);
  if (found == samplers_.end()) throw NotFound("there is no sampling session " + id + "; none outlives the server");
  return found->second;
}

void Samplers::open(const std::string& id, const std::optional<std::string>& path) {
  std::optional<SavedEntry> entry;
  if (path) entry = saved_.find(SavedPath::parse(*path));
  if (entry && entry->model.recipe.critic) throw InputError(*path + " is a critic, which cannot sample");
  std::shared_ptr<Weights>& weights = loadable_[entry ? fmt::format("{} {}", *path, entry->time) : ""];
  if (!weights) weights = std::make_shared<Weights>(Weights{.saved = std::move(entry)});
  samplers_[id] = {.path = path, .weights = weights};
}

void Samplers::adopt(const std::string& id, const std::string& model, WeightSnapshot snapshot) {
  const auto weights = std::make_shared<Weights>(Weights{.owner = model});
  samplers_[id] = {.weights = weights};
  hold(weights, std::move(snapshot));
}

void Samplers::hold(const std::shared_ptr<Weights>& weights, WeightSnapshot snapshot) {
  roles_.publish(snapshot);
  weights->snapshot = std::move(snapshot);
  weights->last_use = ++uses_;
  held_.push_back(weights);
  evict(weights->owner);
}

void Samplers::evict(const std::string& owner) {
  std::vector<std::uint64_t> uses;
  for (const std::shared_ptr<Weights>& weights : held_) {
    if (weights->owner == owner) uses.push_back(weights->last_use);
  }
  if (std::ssize(uses) <= settings_.kept) return;
  std::ranges::sort(uses, std::greater());
  const std::uint64_t oldest_kept = uses[settings_.kept - 1];
  release([&](const Weights& held) { return held.owner == owner && held.users == 0 && held.last_use < oldest_kept; },
          {.text = fmt::format("this sampling client was evicted, since a model keeps only the {} that were used last; "
                               "raise serve.max_samplers, or name the weights with save_weights_for_sampler",
                               settings_.kept)});
}

void Samplers::release(const std::function<bool(const Weights&)>& which, const Problem& reason) {
  for (const std::shared_ptr<Weights>& weights : held_) {
    if (!which(*weights)) continue;
    weights->snapshot.reset();
    weights->why_gone = reason;
  }
  std::erase_if(held_, [](const std::shared_ptr<Weights>& weights) { return !weights->snapshot; });
}

void Samplers::sample(const std::string& id, SampleOperation operation, const OnResult& on_result) {
  auto then = [on_result, width = operation.request.score_prompt,
               scored = operation.scored_tokens](SampledGroup group) {
    SampleResult result;
    result.responses.reserve(group.responses.size());
    for (const Response& response : group.responses) {
      result.responses.push_back({.tokens = response.tokens, .logprobs = response.logprobs, .finish = response.finish});
    }
    if (width) result.prompt = padded(std::move(group.prompt), static_cast<std::size_t>(*width), scored);
    on_result(std::move(result));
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

void Samplers::enqueue(const std::string& id, SampleOperation operation, RoleClient::Then<SampledGroup> then,
                       OnProblem otherwise) {
  const std::shared_ptr<Weights> weights = find(id).weights;
  check_operation(operation, settings_.limits);
  ++weights->users;
  weights->last_use = ++uses_;
  queue_.push_back({session_of(id), weights, std::move(operation), std::move(then), std::move(otherwise)});
  dispatch();
}

void Samplers::dispatch() {
  while (!queue_.empty() && in_flight_ < settings_.window) {
    const std::shared_ptr<Weights> weights = queue_.front().weights;
    if (weights->snapshot) {
      Job job = std::move(queue_.front());
      queue_.pop_front();
      send(std::move(job));
    } else if (weights->owner.empty()) {
      if (!std::exchange(weights->loading, true)) load(weights);
      return;
    } else {
      fail_queued([&](const Job& job) { return job.weights == weights; }, weights->why_gone);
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
      if (--weights->users == 0) evict(weights->owner);
      dispatch();
    };
  };
  roles_.generate({.sample = std::move(job.operation.request), .pinned = job.weights->snapshot},
                  finishing(std::move(job.then)), finishing(std::move(job.otherwise)));
}

/// A checkpoint passes through a trainer, and so reaches the generators as any other weights do.
void Samplers::load(const std::shared_ptr<Weights>& weights) {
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
    hold(weights, std::move(snapshot));
    dispatch();
  };
  const auto snapshot = [=, this](Done) { roles_.snapshot(model, take, fail); };
  if (!weights->saved) {
    snapshot({});
    return;
  }
  const auto state = std::make_shared<TrainerState>();
  const auto restore = [=, this](Done) { roles_.restore(model, {.weights = state->weights}, snapshot, fail); };
  const auto create = [=, this](Done) { roles_.create(model, weights->saved->model.recipe, restore, fail); };
  roles_.in_background([this, state, entry = *weights->saved] { *state = saved_.load(entry); }, create, fail);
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
  fail_queued([&](const Job& job) { return job.weights->owner == model; }, reason);
  release([&](const Weights& held) { return held.owner == model; }, reason);
}

void Samplers::end_session(const std::string& session, const Problem& reason) {
  fail_queued([&](const Job& job) { return job.session == session; }, reason);
  release([&](const Weights& held) { return session_of(held.owner) == session; }, reason);
  dispatch();
}

void Samplers::lose_weights(const Problem& reason) {
  fail_queued([](const Job&) { return true; }, reason);
  release([](const Weights&) { return true; }, reason);
}

}  // namespace troupe
