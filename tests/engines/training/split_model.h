#pragma once

#include <string>
#include <vector>

#include "engines/support/tensor_pieces.h"
#include "engines/training/batch_split.h"
#include "tests/engines/training/ranks.h"
#include "tests/engines/training/training_cases.h"

namespace troupe::testing {

/// With four key and value heads, and a vocabulary and an MLP that no tensor-parallel size divides evenly.
inline ModelSource splittable_model(const std::string& family, const std::string& extra = R"("use_cache": true)") {
  return small_model(
      family,
      (family == "gpt2" ? R"("n_head": 4, )" : R"("num_attention_heads": 8, "num_key_value_heads": 4, )") + extra);
}

struct Layout {
  std::string engine;
  std::size_t workers = 1;
  std::size_t tensor_parallel = 1;
};

/// The ranks of one layout, driven as a trainer group drives them.
class SplitModel {
 public:
  SplitModel(const TrainingEngineSettings& settings, const Layout& layout) : layout_(layout) {
    const auto groups = join_all({.size = static_cast<std::int64_t>(layout.workers)});
    ranks = on_each_rank(layout.workers, [&](std::size_t rank) {
      TrainingEngineSettings own = settings;
      own.ranks = groups[rank];
      own.tensor_parallel = static_cast<std::int64_t>(layout.tensor_parallel);
      return training_engines().make(layout.engine, own);
    });
  }

  [[nodiscard]] std::size_t dp_size() const { return layout_.workers / layout_.tensor_parallel; }

  [[nodiscard]] std::vector<std::vector<float>> forward(const TrainingBatch& batch) const {
    const std::vector<TrainingBatch> parts = split_batch(batch, dp_size());
    const auto results = each([&](TrainingEngine& rank, std::size_t dp_rank) { return rank.forward(parts[dp_rank]); });
    std::vector<std::vector<float>> outputs;
    for (std::size_t rank = 0; rank < results.size(); rank += layout_.tensor_parallel) {
      outputs.insert(outputs.end(), results[rank].outputs.begin(), results[rank].outputs.end());
    }
    return outputs;
  }

  void accumulate(const std::vector<TrainingBatch>& parts, const Loss& loss, bool last = true) const {
    each([&](TrainingEngine& rank, std::size_t dp_rank) {
      if (last) rank.expect_last_batch();
      return rank.accumulate(parts[dp_rank], loss);
    });
  }

  [[nodiscard]] std::vector<StepResult> step(const StepRequest& request) const {
    return each([&](TrainingEngine& rank, std::size_t) { return rank.step(request); });
  }

  void restore(const TrainerState& state) const {
    each([&](TrainingEngine& rank, std::size_t) {
      rank.restore(state);
      return true;
    });
  }

  [[nodiscard]] std::shared_ptr<const NamedTensors> gradients() const {
    return joined([](TrainingEngine& rank) { return rank.gradients(); });
  }

  [[nodiscard]] TrainerState state() const {
    return {.weights = joined([](TrainingEngine& rank) { return rank.snapshot(); }),
            .first_moments = joined([](TrainingEngine& rank) { return rank.state().first_moments; }),
            .second_moments = joined([](TrainingEngine& rank) { return rank.state().second_moments; }),
            .updates = ranks.front()->state().updates};
  }

  std::vector<std::shared_ptr<TrainingEngine>> ranks;

 private:
  template <class Call>
  std::vector<std::invoke_result_t<Call, TrainingEngine&, std::size_t>> each(const Call& call) const {
    return on_each_rank(ranks.size(),
                        [&](std::size_t rank) { return call(*ranks[rank], rank / layout_.tensor_parallel); });
  }

  template <class Read>
  std::shared_ptr<const NamedTensors> joined(const Read& read) const {
    JoinedTensors::Shards shards(layout_.engine == "sharded" ? layout_.workers : layout_.tensor_parallel);
    for (std::size_t rank = 0; rank < shards.size(); ++rank) shards[rank] = read(*ranks[rank]);
    return join_shards(shards);
  }

  Layout layout_;
};

}  // namespace troupe::testing
