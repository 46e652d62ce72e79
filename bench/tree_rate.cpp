// Times the forward and backward pass of agents' episodes on the CPU, in fp32 with random weights: as one prefix tree,
// and with each branch as a sample of its own. Reads {"config", "branches"} from standard input, where the config is a
// model's config.json and the branches are those of samples.jsonl. Prints the seconds of "tree" and "apart".

#include <nlohmann/json.hpp>

#include <algorithm>
#include <iostream>

#include "engines/algorithms/loss.h"
#include "engines/algorithms/loss_registry.h"
#include "engines/support/memory.h"
#include "engines/support/stopwatch.h"
#include "engines/training/training_engine.h"

namespace troupe {
namespace {

nlohmann::json measure(const nlohmann::json& job) {
  ModelSource model = open_model("builtin:tiny");
  model.files["config.json"] = job.at("config").dump();
  TrainingBatch batch;
  for (const nlohmann::json& branch : job.at("branches")) {
    batch.groups.push_back({.prompt = branch.at("prompt_ids").get<std::vector<Token>>(),
                            .responses = {{.tokens = branch.at("response_ids").get<std::vector<Token>>(),
                                           .weights = branch.at("mask").get<std::vector<float>>()}}});
  }
  std::ranges::sort(batch.groups, {}, &TrainingGroup::prompt);  // As a step does.
  const auto trainer = training_engines().make("replicated", {.model = model, .micro_batch_tokens = 2048});
  const auto loss = losses().make("cross_entropy", {});
  trainer->accumulate({.groups = {batch.groups.front()}}, *loss);

  const Stopwatch together;
  trainer->accumulate(batch, *loss);
  const double tree = together.seconds();
  const Stopwatch apart;
  for (const TrainingGroup& group : batch.groups) trainer->accumulate({.groups = {group}}, *loss);
  return {{"tree", tree}, {"apart", apart.seconds()}};
}

}  // namespace
}  // namespace troupe

int main() {
  troupe::keep_freed_memory();  // As the troupe program does.
  std::cout << troupe::measure(nlohmann::json::parse(std::cin)) << '\n';
}
