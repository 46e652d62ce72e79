#include "engines/training/gradient_log.h"

#include <set>
#include <utility>

#include "engines/ops/common/tensors.h"

namespace troupe {
namespace {

constexpr const char* by_outputs = "gradient by outputs";
constexpr const char* by_entropy = "gradient by entropy";
constexpr const char* by_candidates = "gradient by candidates";

class LinearLoss final : public Loss {
 public:
  [[nodiscard]] LossOutput evaluate(const LossInput& input) const override {
    at::Tensor loss = input.outputs.mul(input.columns.at(by_outputs)).sum();
    if (input.entropy.defined()) loss = loss.add(input.entropy.mul(input.columns.at(by_entropy)).sum());
    if (input.candidates.defined()) loss = loss.add(input.candidates.mul(input.columns.at(by_candidates)).sum());
    return {.loss = loss};
  }

  [[nodiscard]] bool separates_by_token() const override { return true; }
};

}  // namespace

void GradientLog::add(const TrainingBatch& batch, const std::vector<MicroBatch>& micros, const LossRecord& record) {
  std::set<const TrainingResponse*> used;
  for (const MicroBatch& micro : micros) used.insert(micro.responses.begin(), micro.responses.end());
  Entry& entry = entries_.emplace_back(Entry{.gradients = record.gradients, .chunk_rows = record.chunk_rows});
  entry.batch.temperature = batch.temperature;
  for (const TrainingGroup& group : batch.groups) {
    TrainingGroup& copy =
        entry.batch.groups.emplace_back(TrainingGroup{.prompt = group.prompt, .routing = group.routing});
    for (const TrainingResponse& response : group.responses) {
      if (!used.contains(&response)) continue;
      TrainingResponse& kept = copy.responses.emplace_back(
          TrainingResponse{.tokens = response.tokens,
                           .kept = response.kept,
                           .weights = response.weights,
                           .routing = response.routing,
                           .candidates = {.width = response.candidates.width, .ids = response.candidates.ids}});
      if (const auto targets = response.columns.find(column::targets); targets != response.columns.end()) {
        kept.columns.insert(*targets);
      }
    }
  }
}

void GradientLog::replay(const std::function<void(const TrainingBatch&, const Loss&)>& accumulate) const {
  for (const Entry& entry : entries_) {
    TrainingBatch batch = entry.batch;
    std::vector<TrainingResponse*> responses;
    for (TrainingGroup& group : batch.groups) {
      for (TrainingResponse& response : group.responses) responses.push_back(&response);
    }
    const auto deal = [&](at::Tensor TokenScores::* member, Index width, const auto& column_of) {
      std::vector<float> values;
      for (std::size_t chunk = 0; chunk < entry.gradients.size(); ++chunk) {
        values.resize(values.size() + entry.chunk_rows[chunk] * width);
        if (const at::Tensor& gradient = entry.gradients[chunk].*member; gradient.defined()) {
          const at::Tensor host = gradient.cpu().contiguous();
          std::copy_n(floats(host), host.numel(), values.end() - host.numel());
        }
      }
      auto next = values.begin();
      for (TrainingResponse* response : responses) {
        const auto end = next + std::ssize(response->tokens) * width;
        column_of(*response)->assign(std::exchange(next, end), end);
      }
    };
    deal(&TokenScores::logprobs, 1, [](TrainingResponse& response) { return &response.columns[by_outputs]; });
    deal(&TokenScores::entropy, 1, [](TrainingResponse& response) { return &response.columns[by_entropy]; });
    if (const Index width = responses.empty() ? 0 : responses.front()->candidates.width; width > 0) {
      deal(&TokenScores::candidates, width,
           [](TrainingResponse& response) { return &response.candidates.columns[by_candidates]; });
    }
    accumulate(batch, LinearLoss());
  }
}

}  // namespace troupe
