#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include "engines/algorithms/loss_registry.h"
#include "engines/ops/cpu/thread_pool.h"
#include "tests/engines/inference/sampler.h"
#include "tests/helpers/use_kernels.h"

// The generator with a recurrent state, and with experts.
namespace troupe::testing {
namespace {

ModelSource hybrid_mixture() {
  return small_model("qwen3_5_moe_text");
}

SampleRequest recording(SampleRequest request) {
  request.record_routing = true;
  return request;
}

/// The totals of training on a response with its own routing.
Totals replay(const ModelSource& model, const SampleRequest& request, const Response& response) {
  const std::int64_t prompt = std::ssize(request.prompt);
  const std::vector<float> ones(response.tokens.size(), 1);
  const TrainingResponse trained{.tokens = response.tokens,
                                 .weights = ones,
                                 .columns = {{column::advantages, ones}, {column::sampler_logprobs, response.logprobs}},
                                 .routing = response.routing.slice(prompt, std::ssize(response.tokens))};
  const TrainingBatch batch{.groups = {{request.prompt, {trained}, response.routing.slice(0, prompt)}}};
  return training_engines().make("replicated", {.model = model})->accumulate(batch, *losses().make("ppo", {}));
}

TEST_CASE("Hybrids and mixtures sample from the trainer's distribution, on one device and on two") {
  const UseKernels use(GENERATE(supported_kernels().front(), std::string("plain")));
  const ModelSource model = small_model(GENERATE("qwen3_5_text", "qwen3_5_moe_text", "qwen3_moe"));
  const bool splits = GENERATE(false, true);
  const Sampler sampler({.model = model, .devices = std::vector<std::int64_t>(splits ? 2 : 0), .prefill_tokens = 70});
  const SampleRequest request = recording(request_of(1, splits ? 1 : 150, 3, 12));
  for (const Response& response : sampler.sample(request)) {
    const Totals totals = replay(model, request, response);
    CHECK(totals.at(total::logprob_gap) < 1e-4 * totals.at(total::tokens));
    if (inspect_model(model).has_experts) CHECK(totals.at(total::replayed) == totals.at(total::tokens));
  }
}

TEST_CASE("A hybrid's responses and routing do not depend on batch, threads or preemption") {
  const std::string kernels = GENERATE(supported_kernels().front(), std::string("plain"));
  const UseKernels use(kernels);
  const ModelSummary summary = inspect_model(hybrid_mixture());
  const std::int64_t least = min_kv_cache_bytes(summary.kv_bytes_per_token, 30, 20, summary.state_bytes);
  const auto run = [](const Sampler& sampler) {
    // Later groups go first, so they preempt those that have begun.
    for (std::uint64_t id = 1; id <= 3; ++id) {
      SampleRequest request = recording(request_of(id, 27 + id, 3, 20));
      request.priority = -static_cast<std::int64_t>(id);
      sampler.engine->submit(request, {});
      for (int step = 0; step < 6; ++step) sampler.engine->step();
    }
    return sampler.drain();
  };
  const std::vector<Response> roomy = run(Sampler({.model = hybrid_mixture()}));
  REQUIRE(roomy.size() == 9);
  for (const std::int64_t bytes : {least, 3 * least}) {
    limit_cores(bytes == least ? 1 : 0);
    const std::vector<Response> tight = run(Sampler({.model = hybrid_mixture(), .kv_cache_bytes = bytes}));
    for (std::size_t index = 0; index < roomy.size(); ++index) {
      CHECK(tight.at(index).tokens == roomy[index].tokens);
      CHECK(tight[index].routing.experts == roomy[index].routing.experts);
      check_close(tight[index].logprobs, roomy[index].logprobs, kernels == "plain" ? 1e-4 : 0);
    }
  }
}

TEST_CASE("A hybrid's state is kept or rebuilt at a weight update") {
  const KvOnUpdate on_update = GENERATE(KvOnUpdate::keep, KvOnUpdate::recompute);
  const Sampler sampler({.model = small_model("qwen3_5_text"), .kv_on_update = on_update});
  const SampleRequest request = request_of(1, 20, 2, 6);
  sampler.engine->submit(request, {});
  for (int step = 0; step < 3; ++step) sampler.engine->step();
  sampler.engine->install(sampler.version(1));
  const Response response = sampler.drain().at(1);
  const float cold = sampler.trainer_logprobs(request, response, 1).back();
  CHECK((std::abs(response.logprobs.back() - cold) < 1e-4) == (on_update == KvOnUpdate::recompute));
}

TEST_CASE("An episode's next turn goes on from its state and routing, whether or not they were parked") {
  const bool parks = GENERATE(true, false);
  const Sampler sampler({.model = hybrid_mixture()});
  SampleRequest request = recording(request_of(1, 10, 1, 5));
  Draw& draw = request.draws[0];
  draw.episode = parks ? 7 : 0;
  draw.begun = sampler.sample(request).at(0);
  draw.begun.mask.assign(5, 1);
  for (const Token token : random_tokens(4, 2)) {
    draw.begun.tokens.push_back(token);
    draw.begun.logprobs.push_back(0);
    draw.begun.versions.push_back(0);
    draw.begun.mask.push_back(0);
  }
  draw.max_new_tokens = 14;
  const Response response = sampler.sample(request).at(0);
  CHECK(response.routing.tokens() == 10 + 13);
  const std::vector<float> exact = sampler.trainer_logprobs(request, response);
  check_close({response.logprobs.begin() + 9, response.logprobs.end()}, {exact.begin() + 9, exact.end()});
}

TEST_CASE("A mixture's cached prompt gives the same tokens and routing as one that is computed") {
  const Sampler sampler({.model = small_model("qwen3_moe")});
  SampleRequest request = recording(request_of(1, 50, 1, 5));
  request.draws[0].episode = 7;
  const Response computed = sampler.sample(request).at(0);
  sampler.engine->submit(request, {});
  std::vector<SampledGroup> finished;
  while (finished.empty()) finished = sampler.engine->step().finished;
  CHECK(finished[0].cached_tokens == 48);
  const Response& cached = finished[0].responses.at(0);
  CHECK(cached.tokens == computed.tokens);
  CHECK(cached.routing.experts == computed.routing.experts);
  check_close(cached.logprobs, computed.logprobs);
}

TEST_CASE("Replay narrows the gap of a mixture that samples in int8 or bf16") {
  const bool quantizes = GENERATE(true, false);
  if (quantizes && cpu_kernels() == nullptr) SKIP("needs CPU kernels");
  const Sampler sampler({.model = hybrid_mixture(),
                         .placement = {.dtype = quantizes ? ComputeType::fp32 : ComputeType::bf16},
                         .quantization = quantizes ? Quantization::int8 : Quantization::none});
  const SampleRequest request = recording(request_of(1, 10, 8, 100));
  double replayed = 0;
  double own = 0;
  for (Response& response : sampler.sample(request)) {
    replayed += replay(hybrid_mixture(), request, response).at(total::logprob_gap);
    response.routing = {};
    own += replay(hybrid_mixture(), request, response).at(total::logprob_gap);
  }
  CAPTURE(replayed, own);
  CHECK(replayed / 800 > 1e-4);
  CHECK(replayed / 800 < 0.05);
  CHECK(replayed < own);
}

}  // namespace
}  // namespace troupe::testing
