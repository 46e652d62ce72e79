// Times the inference engine alone. Reads {"model", "prompt", "sequences", "new_tokens", "dtype", "int8"} from standard
// input, where the prompt is a list of ids, and prints {"seconds", "tokens"}. The time includes the prompt's pass.

#include <nlohmann/json.hpp>

#include <iostream>

#include "engines/support/memory.h"
#include "engines/support/stopwatch.h"
#include "pipelines/deploy/engines.h"

namespace troupe {
namespace {

/// Returns how many tokens were drawn.
std::size_t sample(InferenceEngine& engine, const std::vector<Token>& prompt, std::uint64_t sequences,
                   std::int32_t new_tokens) {
  SampleRequest request{.prompt = prompt, .sampling = {.ignore_eos = true}};
  for (std::uint64_t seed = 0; seed < sequences; ++seed) {
    request.draws.push_back({.seed = seed, .max_new_tokens = new_tokens});
  }
  engine.submit(std::move(request), std::nullopt);
  std::size_t tokens = 0;
  while (engine.has_work()) {
    for (const SampledGroup& group : engine.step().finished) {
      for (const Response& response : group.responses) tokens += response.tokens.size();
    }
  }
  return tokens;
}

nlohmann::json measure(const nlohmann::json& job) {
  const OpenModel model = open_checked_model(job.at("model"), WeightAccess::download);
  const Placement placement{.dtype = job.at("dtype") == "bf16" ? ComputeType::bf16 : ComputeType::fp32};
  const auto engine = make_inference_engine(
      model, {.quantization = job.at("int8") ? Quantization::int8 : Quantization::none}, placement);
  engine->install({.tensors = load_policy(model.source, placement, 0)});
  const std::vector<Token> prompt = job.at("prompt");
  // Warms up on another prompt, so that nothing of the timed one is cached.
  sample(*engine, {prompt.rbegin(), prompt.rend()}, job.at("sequences"), 4);

  const Stopwatch watch;
  const std::size_t tokens = sample(*engine, prompt, job.at("sequences"), job.at("new_tokens"));
  const double seconds = watch.seconds();
  return {{"seconds", seconds}, {"tokens", tokens}};
}

}  // namespace
}  // namespace troupe

int main() {
  troupe::keep_freed_memory();  // As the troupe program does.
  std::cout << troupe::measure(nlohmann::json::parse(std::cin)) << '\n';
}
