#include "actors/cluster/trainer_group.h"

#include <caf/actor_system.hpp>
#include <caf/typed_event_based_actor.hpp>
#include <caf/typed_response_promise.hpp>

#include <algorithm>
#include <iterator>
#include <memory>
#include <utility>

#include "engines/training/batch_split.h"

namespace troupe {
namespace {

ForwardResult combine(std::vector<ForwardResult> parts) {
  ForwardResult whole;
  for (ForwardResult& part : parts) std::ranges::move(part.outputs, std::back_inserter(whole.outputs));
  return whole;
}

AccumulateResult combine(const std::vector<AccumulateResult>& parts) {
  AccumulateResult whole;
  for (const AccumulateResult& part : parts) {
    for (const auto& [name, sum] : part.totals) whole.totals[name] += sum;
    whole.outputs.insert(whole.outputs.end(), part.outputs.begin(), part.outputs.end());
  }
  return whole;
}

/// The ranks agree on anything else.
template <class Answer>
Answer combine(const std::vector<Answer>& parts) {
  return parts.front();
}

class TrainerGroup final : public PolicyActor::base {
 public:
  TrainerGroup(caf::actor_config& config, std::vector<PolicyActor> ranks)
      : PolicyActor::base(config), ranks_(std::move(ranks)) {}

  behavior_type make_behavior() override {
    return {
        [this](ForwardRequest& message) {
          return scatter<ForwardResult>(shares(message, split_batch(std::move(message.batch), ranks_.size())));
        },
        [this](AccumulateRequest& message) {
          return scatter<AccumulateResult>(
              shares(message, split_batch(std::move(message.batch), ranks_.size(), &message.loss)));
        },
        [this](const StepRequest& message) { return scatter<StepResult>(std::vector(ranks_.size(), message)); },
        [this](StateRequest message) { return scatter<TrainerState>(std::vector{message}); },
        [this](const TrainerState& message) { return scatter<Done>(std::vector(ranks_.size(), message)); },
        [this](const ModelChoice& message) { return scatter<Done>(std::vector(ranks_.size(), message)); },
        [this](StatusRequest message) { return scatter<RoleStatus>(std::vector{message}); },
        [this](SnapshotRequest message) { return scatter<WeightSnapshot>(std::vector{message}); },
    };
  }

  void on_exit() override { ranks_.clear(); }

 private:
  template <class Request>
  static std::vector<Request> shares(const Request& whole, std::vector<TrainingBatch> batches) {
    std::vector<Request> requests(batches.size(), whole);
    for (std::size_t rank = 0; rank < batches.size(); ++rank) requests[rank].batch = std::move(batches[rank]);
    return requests;
  }

  /// Sends request i to rank i. The first error is the answer.
  template <class Answer, class Request>
  caf::typed_response_promise<Answer> scatter(std::vector<Request> requests) {
    struct Round {
      std::vector<Request> requests;  ///< Kept, so that any tensors in them stay on offer.
      std::vector<Answer> answers;
      std::size_t missing = 0;
      caf::typed_response_promise<Answer> promise;
    };
    const std::size_t count = requests.size();
    const auto round = std::make_shared<Round>(std::move(requests), std::vector<Answer>(count), count,
                                               make_response_promise<Answer>());
    for (std::size_t rank = 0; rank < count; ++rank) {
      request(ranks_[rank], caf::infinite, round->requests[rank])
          .then(
              [round, rank](Answer& answer) {
                round->answers[rank] = std::move(answer);
                if (--round->missing == 0) round->promise.deliver(combine(std::move(round->answers)));
              },
              [round](caf::error& error) {
                if (round->promise.pending()) round->promise.deliver(std::move(error));
              });
    }
    return round->promise;
  }

  std::vector<PolicyActor> ranks_;
};

}  // namespace

PolicyActor spawn_trainer_group(caf::actor_system& system, const std::vector<PolicyActor>& ranks) {
  return system.spawn<TrainerGroup>(ranks);
}

}  // namespace troupe
