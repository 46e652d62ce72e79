#include "engines/training/gradient_log.h"

#include <set>

#include "engines/ops/common/tensors.h"

namespace troupe {
namespace {

constexpr const char* by_outputs = "gradient by outputs";
constexpr const char* by_entropy = "gradient by entropy";

class LinearLoss final : public Loss {
 public:
  [[nodiscard]] LossOutput evaluate(const LossInput& input) const override {
    const at::Tensor loss = input.outputs.mul(input.columns.at(by_outputs)).sum();
    return {.loss = input.entropy.defined() ? loss.add(input.entropy.mul(input.columns.at(by_entropy)).sum()) : loss};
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
      TrainingResponse& kept = copy.responses.emplace_back(TrainingResponse{
          .tokens = response.tokens, .kept = response.kept, .weights = response.weights, .routing = response.routing});
      if (const auto targets = response.columns.find(column::targets); targets != response.columns.end()) {
        kept.columns.insert(*targets);
      }
    }
  }
}

void GradientLog::replay(const std::function<void(const TrainingBatch&, const Loss&)>& accumulate) const {
  for (const Entry& entry : entries_) {
    TrainingBatch batch = entry.batch;
    for (const auto& [name, member] :
         {std::pair(by_outputs, &TokenScores::logprobs), std::pair(by_entropy, &TokenScores::entropy)}) {
      std::vector<float> values;
      for (std::size_t chunk = 0; chunk < entry.gradients.size(); ++chunk) {
        values.resize(values.size() + entry.chunk_rows[chunk]);
        if (const at::Tensor& gradient = entry.gradients[chunk].*member; gradient.defined()) {
          const at::Tensor host = gradient.cpu().contiguous();
          std::copy_n(floats(host), host.numel(), values.end() - host.numel());
        }
      }
      auto next = values.begin();
      for (TrainingGroup& group : batch.groups) {
        for (TrainingResponse& response : group.responses) {
          response.columns[name].assign(next, next + std::ssize(response.tokens));
          next += std::ssize(response.tokens);
        }
      }
    }
    accumulate(batch, LinearLoss());
  }
}

}  // namespace troupe
