// Times the forward and backward pass of one micro-batch on the CPU, in fp32 with random weights. Reads {"config",
// "sequences", "tokens", "rounds"} from standard input, where the config is a model's config.json. Prints the least
// "seconds" of a round, and by how many "gb" the first pass raised the process's peak memory.

#include <nlohmann/json.hpp>
#include <sys/resource.h>

#include <algorithm>
#include <iostream>
#include <limits>

#include "engines/algorithms/loss.h"
#include "engines/algorithms/loss_registry.h"
#include "engines/support/memory.h"
#include "engines/support/random.h"
#include "engines/support/stopwatch.h"
#include "engines/training/training_engine.h"

namespace troupe {
namespace {

double peak_gb() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) * 1024 / 1e9;  // NOLINT(cppcoreguidelines-pro-type-union-access)
}

nlohmann::json measure(const nlohmann::json& job) {
  ModelSource model = open_model("builtin:tiny");
  model.files["config.json"] = job.at("config").dump();
  const auto vocabulary = job.at("config").at("vocab_size").get<std::uint64_t>();
  const auto sequences = job.at("sequences").get<std::uint64_t>();
  const auto tokens = job.at("tokens").get<std::uint64_t>();
  TrainingBatch batch;
  for (std::uint64_t sequence = 0; sequence < sequences; ++sequence) {
    TrainingResponse response{.weights = std::vector<float>(tokens, 1)};
    for (std::uint64_t token = 0; token < tokens; ++token) {
      response.tokens.push_back(static_cast<Token>(random_bits({sequence, token}) % vocabulary));
    }
    batch.groups.push_back({.prompt = {0}, .responses = {response}});
  }
  const auto trainer = training_engines().make(
      "replicated", {.model = model, .micro_batch_tokens = static_cast<std::int64_t>(sequences * tokens)});
  const auto loss = losses().make("cross_entropy", {});
  const double before = peak_gb();
  double added = 0;
  double least = std::numeric_limits<double>::infinity();
  for (int round = 0; round < job.at("rounds"); ++round) {
    const Stopwatch watch;
    trainer->accumulate(batch, *loss);
    least = std::min(least, watch.seconds());
    if (round == 0) added = peak_gb() - before;
  }
  return {{"seconds", least}, {"gb", added}};
}

}  // namespace
}  // namespace troupe

int main() {
  troupe::keep_freed_memory();  // As the troupe program does.
  std::cout << troupe::measure(nlohmann::json::parse(std::cin)) << '\n';
}
