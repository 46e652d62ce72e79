#include "pipelines/sft/held_out_loss.h"

#include "engines/data/examples.h"
#include "pipelines/sft/batches.h"

namespace troupe {
namespace {

struct LossSum {
  double loss = 0.0;
  double tokens = 0.0;
};

Task<LossSum> sum_loss(Roles& roles, const ExampleSource& examples, const SftSettings& settings) {
  LossSum sum;
  for (const std::vector<std::int64_t>& indices : held_out_batches(examples, settings)) {
    ExampleBatch part;
    for (const std::int64_t index : indices) part.add(examples, index);
    const Reply<ForwardResult> forward = roles.forward(Trainer::policy, {.batch = part.batch});
    const ForwardResult result = co_await forward;
    for (std::size_t index = 0; index < part.batch.groups.size(); ++index) {
      const std::vector<float>& weights = part.batch.groups[index].responses.front().weights;
      for (std::size_t token = 0; token < weights.size(); ++token) {
        if (weights[token] != 0) sum.loss -= result.outputs.at(index).at(token);
      }
    }
    sum.tokens += static_cast<double>(part.learnt_tokens);
  }
  co_return sum;
}

}  // namespace

Task<Metrics> held_out_loss(Roles& roles, const std::vector<EvalExamples>& sources, const SftSettings& settings) {
  Metrics metrics;
  const auto report = [&metrics](const std::string& prefix, LossSum sum) {
    metrics[prefix + "loss"] = sum.loss / sum.tokens;
    metrics[prefix + "tokens"] = sum.tokens;
  };
  LossSum all;
  for (const EvalExamples& source : sources) {
    const LossSum sum = co_await sum_loss(roles, *source.examples, settings);
    if (sources.size() > 1) report("eval/" + source.name + "/", sum);
    all = {.loss = all.loss + sum.loss, .tokens = all.tokens + sum.tokens};
  }
  report("eval/", all);
  co_return metrics;
}

}  // namespace troupe
