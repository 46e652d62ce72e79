#include "actors/cluster/trainer_group.h"

#include <caf/actor_system.hpp>
#include <caf/typed_event_based_actor.hpp>
#include <caf/typed_response_promise.hpp>

#include <algorithm>
#include <iterator>
#include <memory>
#include <utility>

#include "engines/support/tensor_pieces.h"
#include "engines/training/batch_split.h"

namespace troupe {
namespace {

ForwardResult combine(std::vector<ForwardResult> parts) {
  ForwardResult whole;
  for (ForwardResult& part : parts) {
    std::ranges::move(part.outputs, std::back_inserter(whole.outputs));
    std::ranges::move(part.candidates, std::back_inserter(whole.candidates));
    std::ranges::move(part.likeliest, std::back_inserter(whole.likeliest));
  }
  return whole;
}

AccumulateResult combine(const std::vector<AccumulateResult>& parts) {
  AccumulateResult whole;
  for (const AccumulateResult& part : parts) {
    for (const auto& [name, sum] : part.totals) whole.totals[name] += sum;
    whole.outputs.insert(whole.outputs.end(), part.outputs.begin(), part.outputs.end());
    whole.candidates.insert(whole.candidates.end(), part.candidates.begin(), part.candidates.end());
  }
  return whole;
}

template <class Answer>
std::shared_ptr<const NamedTensors> join(const std::vector<Answer>& parts,
                                         std::shared_ptr<const NamedTensors> Answer::* member) {
  JoinedTensors::Shards shards;
  for (const Answer& part : parts) shards.push_back(part.*member);
  return join_shards(std::move(shards));
}

WeightSnapshot combine(const std::vector<WeightSnapshot>& parts) {
  WeightSnapshot whole = parts.front();
  whole.tensors = join(parts, &WeightSnapshot::tensors);
  return whole;
}

TrainerState combine(const std::vector<TrainerState>& parts) {
  return {.weights = join(parts, &TrainerState::weights),
          .first_moments = join(parts, &TrainerState::first_moments),
          .second_moments = join(parts, &TrainerState::second_moments),
          .updates = parts.front().updates};
}

/// Any other answer is the same on every rank.
template <class Answer>
Answer combine(const std::vector<Answer>& parts) {
  return parts.front();
}

class TrainerGroup final : public PolicyActor::base {
 public:
  TrainerGroup(caf::actor_config& config, std::vector<TrainerActor> ranks, std::vector<PolicyActor> policies,
               TrainerLayout layout)
      : PolicyActor::base(config),
        ranks_(std::move(ranks)),
        policies_(std::move(policies)),
        tp_size_(layout.tensor_parallel),
        holders_(layout.sharded ? ranks_.size() : tp_size_) {}

  behavior_type make_behavior() override {
    return {
        [this](ForwardRequest& message) {
          return scatter<ForwardResult>(
              ranks_, split_requests(message, split_batch(std::move(message.batch), dp_size())), tp_size_);
        },
        [this](AccumulateRequest& message) {
          return scatter<AccumulateResult>(
              ranks_, split_requests(message, split_batch(std::move(message.batch), dp_size(), &message.loss)),
              tp_size_);
        },
        [this](const StepRequest& message) { return scatter<StepResult>(ranks_, std::vector(ranks_.size(), message)); },
        [this](StateRequest message) { return scatter<TrainerState>(ranks_, std::vector(holders_, message)); },
        [this](const TrainerState& message) { return scatter<Done>(ranks_, std::vector(ranks_.size(), message)); },
        [this](const ModelChoice& message) { return scatter<Done>(ranks_, std::vector(ranks_.size(), message)); },
        [this](StatusRequest message) { return scatter<RoleStatus>(ranks_, std::vector{message}); },
        [this](SnapshotRequest message) { return scatter<WeightSnapshot>(policies_, std::vector(holders_, message)); },
    };
  }

  void on_exit() override {
    ranks_.clear();
    policies_.clear();
  }

 private:
  [[nodiscard]] std::size_t dp_size() const { return ranks_.size() / tp_size_; }

  template <class Request>
  static std::vector<Request> split_requests(const Request& whole, std::vector<TrainingBatch> batches) {
    std::vector<Request> requests(batches.size(), whole);
    for (std::size_t rank = 0; rank < batches.size(); ++rank) requests[rank].batch = std::move(batches[rank]);
    return requests;
  }

  /// Sends request i to the ith group of `tp_size` ranks, whose first rank answers for it. The first error is the
  /// answer.
  template <class Answer, class Handle, class Request>
  caf::typed_response_promise<Answer> scatter(const std::vector<Handle>& ranks, std::vector<Request> requests,
                                              std::size_t tp_size = 1) {
    struct Round {
      std::vector<Request> requests;  ///< Kept, so that any tensors in them can still be fetched.
      std::vector<Answer> answers;
      std::size_t missing = 0;
      caf::typed_response_promise<Answer> promise;
    };
    const std::size_t count = requests.size();
    const auto round = std::make_shared<Round>(std::move(requests), std::vector<Answer>(count), count * tp_size,
                                               make_response_promise<Answer>());
    for (std::size_t rank = 0; rank < count * tp_size; ++rank) {
      request(ranks.at(rank), caf::infinite, round->requests[rank / tp_size])
          .then(
              [round, rank, tp_size](Answer& answer) {
                if (rank % tp_size == 0) round->answers[rank / tp_size] = std::move(answer);
                if (--round->missing == 0) round->promise.deliver(combine(std::move(round->answers)));
              },
              [round](caf::error& error) {
                if (round->promise.pending()) round->promise.deliver(std::move(error));
              });
    }
    return round->promise;
  }

  std::vector<TrainerActor> ranks_;
  /// The same ranks. Another role's group has none, and its handle takes no SnapshotRequest.
  std::vector<PolicyActor> policies_;
  std::size_t tp_size_;
  std::size_t holders_;  ///< How many of the first ranks hold one whole copy of the model between them.
};

}  // namespace

PolicyActor spawn_policy_group(caf::actor_system& system, const std::vector<PolicyActor>& ranks, TrainerLayout layout) {
  return system.spawn<TrainerGroup>(std::vector<TrainerActor>(ranks.begin(), ranks.end()), ranks, layout);
}

TrainerActor spawn_trainer_group(caf::actor_system& system, const std::vector<TrainerActor>& ranks,
                                 TrainerLayout layout) {
  return system.spawn<TrainerGroup>(ranks, std::vector<PolicyActor>(), layout);
}

}  // namespace troupe
