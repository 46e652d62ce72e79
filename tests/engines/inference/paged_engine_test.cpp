#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <algorithm>
#include <limits>
#include <set>

#include "engines/inference/inference_engine.h"
#include "engines/ops/cpu/thread_pool.h"
#include "engines/text/text_codec.h"
#include "engines/training/training_engine.h"
#include "engines/weights/model_io.h"
#include "tests/engines/inference/sampler.h"
#include "tests/helpers/use_kernels.h"

namespace troupe {
namespace {

using Catch::Matchers::ContainsSubstring;
using testing::check_close;
using testing::random_tokens;
using testing::request_of;
using testing::Sampler;
using testing::small_model;

TEST_CASE("Sampler and trainer score one distribution") {
  const testing::UseKernels use(GENERATE(from_range(supported_kernels())));
  const Sampler sampler({.model = small_model(GENERATE("llama", "qwen2", "gpt2"))});
  const SamplingSettings sampling = GENERATE(SamplingSettings{}, SamplingSettings{.temperature = 0.6, .top_k = 5},
                                             SamplingSettings{.temperature = 1.5, .top_p = 0.8});
  const SampleRequest request = request_of(1, GENERATE(1, 530), 3, 20, sampling);
  for (const Response& response : sampler.sample(request)) {
    check_close(response.logprobs, sampler.trainer_logprobs(request, response));
  }
}

TEST_CASE("A generator on several devices samples from the trainer's distribution") {
  const testing::UseKernels use(GENERATE(supported_kernels().front(), std::string("plain")));
  const ModelSource model = GENERATE(small_model("qwen3"), small_model("glm4"), small_model("gpt2", R"("n_head": 4)"));
  const Sampler sampler({.model = model, .devices = {0, 1}});
  const WeightSnapshot newer{.version = 1, .tensors = sampler.engine->prepare(sampler.version(1).tensors)};
  CHECK(testing::same_tensors(*newer.tensors, *sampler.version(1).tensors));
  CHECK(sampler.engine->prepare(newer.tensors) == newer.tensors);
  for (const Version version : {0, 1}) {
    const SampleRequest request =
        request_of(1, 530, 3, 10, {.temperature = 0.6, .top_k = 5 * static_cast<int>(version)});
    for (const Response& response : sampler.sample(request)) {
      check_close(response.logprobs, sampler.trainer_logprobs(request, response, version));
    }
    sampler.engine->install(newer);
  }
}

TEST_CASE("A generator in bf16 is near the trainer's distribution") {
  const std::vector<std::int64_t> devices = GENERATE(std::vector<std::int64_t>{}, std::vector<std::int64_t>{0, 1});
  const Sampler sampler({.model = small_model(), .placement = {.dtype = ComputeType::bf16}, .devices = devices});
  const SampleRequest request = request_of(1, 20, 3, 10);
  for (const Response& response : sampler.sample(request)) {
    const std::vector<float> exact = sampler.trainer_logprobs(request, response);
    check_close(response.logprobs, exact, 0.25);
    CHECK(response.logprobs != exact);
  }
}

TEST_CASE("With the CPU kernels, a generator in bf16 agrees with a trainer in bf16 as closely as in fp32") {
  const testing::UseKernels use(GENERATE(from_range(supported_kernels())));
  if (cpu_kernels() == nullptr) return;
  const Placement bf16{.dtype = ComputeType::bf16};
  const ModelSource model = small_model(GENERATE("qwen2", "qwen3", "gpt2", "qwen3_5_moe_text"));
  const auto trainer = training_engines().make("replicated", {.model = model, .placement = bf16});
  const Sampler sampler({.model = model, .placement = bf16});
  sampler.engine->install({.version = 1, .tensors = trainer->snapshot()});
  const SampleRequest request = request_of(1, 37, 3, 30);
  for (const Response& response : sampler.sample(request)) {
    const TrainingBatch batch{.groups = {{.prompt = request.prompt, .responses = {{.tokens = response.tokens}}}}};
    check_close(response.logprobs, trainer->forward(batch).outputs.front());
  }
}

TEST_CASE("Groups that are pinned to weights which need converting share one copy, and so their passes") {
  const Placement bf16{.dtype = ComputeType::bf16};
  const Sampler sampler({.model = small_model(), .placement = bf16});
  const WeightSnapshot pinned{.version = 1, .tensors = load_policy(small_model(), {}, 1)};
  for (std::uint64_t id = 1; id <= 3; ++id) sampler.engine->submit(request_of(id, 5, 2, 4), pinned);
  CHECK(sampler.engine->step().sampled_tokens == 6);
}

TEST_CASE("Responses depend on their seeds, and not on batch, threads or preemption") {
  if (cpu_kernels() == nullptr) SKIP("LibTorch's products depend on the batch");
  const std::int64_t least = min_kv_cache_bytes(inspect_model(small_model()).kv_bytes_per_token, 30, 50);
  const auto run = [](const Sampler& sampler) {
    for (std::uint64_t id = 1; id <= 4; ++id) sampler.engine->submit(request_of(id, 26 + id, 4, 50), {});
    std::vector<std::pair<std::vector<Token>, std::vector<float>>> results;
    for (const Response& response : sampler.drain()) results.emplace_back(response.tokens, response.logprobs);
    return results;
  };
  const auto roomy = run(Sampler());
  CHECK(std::set(roomy.begin(), roomy.end()).size() == 16);
  CHECK(run(Sampler({.model = small_model(), .kv_cache_bytes = least})) == roomy);
  CHECK(run(Sampler({.model = small_model(), .kv_cache_bytes = 3 * least})) == roomy);
  limit_cores(1);
  CHECK(run(Sampler({.model = small_model(), .max_batch = 3})) == roomy);
  limit_cores(0);
  const Sampler too_small({.model = small_model(), .kv_cache_bytes = least - 1});
  CHECK_THROWS_WITH(too_small.sample(request_of(1, 30, 1, 50)), ContainsSubstring("kv_cache_gb"));
}

TEST_CASE("Each token keeps the version and log-probability that it was sampled with") {
  const KvOnUpdate on_update = GENERATE(KvOnUpdate::keep, KvOnUpdate::recompute);
  const Sampler sampler({.model = small_model(), .kv_on_update = on_update});
  const SampleRequest request = request_of(1, 20, 1, 9);
  sampler.engine->submit(request, {});
  for (const Version next : {1, 2}) {
    for (int step = 0; step < 3; ++step) sampler.engine->step();
    sampler.engine->install(sampler.version(next));
  }
  const Response response = sampler.drain().at(0);
  REQUIRE(response.versions == std::vector<Version>{0, 0, 0, 1, 1, 1, 2, 2, 2});
  for (std::size_t at = 0; at < 9; ++at) {
    const float cold = sampler.trainer_logprobs(request, response, response.versions[at])[at];
    CHECK((std::abs(response.logprobs[at] - cold) < 1e-4) == (at < 3 || on_update == KvOnUpdate::recompute));
  }
}

TEST_CASE("An update at any position leaves the length cap and the stop token alone") {
  const SampleRequest request = request_of(1, 5, 8, 12, {.temperature = 3});
  const std::vector<Response> unbroken = Sampler().sample(request);
  REQUIRE(std::ranges::count(unbroken, Finish::stop, &Response::finish) % 8 != 0);
  for (int pause = 0; pause < 12; ++pause) {
    const Sampler sampler({.model = small_model(), .kv_on_update = KvOnUpdate::recompute});
    sampler.engine->submit(request, {});
    for (int step = 0; step < pause; ++step) sampler.engine->step();
    sampler.engine->install({.version = 1, .tensors = sampler.version(0).tensors});
    CHECK(std::ranges::equal(sampler.drain(), unbroken, {}, &Response::tokens, &Response::tokens));
  }
}

TEST_CASE("A prompt that is half prefilled at a weight update, or that comes again, matches a cold generator") {
  const SampleRequest request = request_of(1, 600, 1, 4);
  const Sampler sampler;
  sampler.engine->submit(request, {});
  REQUIRE(sampler.engine->step().sampled_tokens == 0);
  for (const Version next : {1, 2}) {
    sampler.engine->install(sampler.version(next));
    const Response response = (next == 1 ? sampler.drain() : sampler.sample(request)).at(0);
    check_close(response.logprobs, sampler.trainer_logprobs(request, response, next));
  }
}

TEST_CASE("A pinned group keeps its weights beside others, and lets go of them at the end") {
  const Sampler sampler;
  const SampleRequest request = request_of(1, 10, 1, 8);
  std::optional<WeightSnapshot> pinned = sampler.version(5);
  const std::weak_ptr<const NamedTensors> watch = pinned->tensors;
  sampler.engine->submit(request, std::exchange(pinned, {}));
  sampler.engine->submit(request_of(2, 10, 1, 8), {});
  sampler.engine->step();
  sampler.engine->install(sampler.version(6));
  const std::vector<Response> responses = sampler.drain();
  CHECK(responses[0].versions == std::vector<Version>(8, 5));
  CHECK(responses[1].versions == std::vector<Version>(8, 6));
  check_close(responses[0].logprobs, sampler.trainer_logprobs(request, responses[0], 5));
  CHECK(watch.expired());
}

TEST_CASE("The int8 sampler is near the trainer, and leaves pinned weights exact") {
  if (cpu_kernels() == nullptr) SKIP("needs CPU kernels");
  const InferenceEngineSettings settings{.model = small_model(), .quantization = Quantization::int8};
  const Sampler sampler(settings);
  const SampleRequest request = request_of(1, 10, 1, 30);
  const Response rounded = sampler.sample(request).at(0);
  const std::vector<float> exact = sampler.trainer_logprobs(request, rounded);
  check_close(rounded.logprobs, exact, 0.3);
  CHECK(std::abs(rounded.logprobs[0] - exact[0]) > 1e-4);
  sampler.engine->submit(request, sampler.version(0));
  CHECK(sampler.drain().at(0).logprobs == Sampler().sample(request).at(0).logprobs);

  const testing::UseKernels plain("plain");
  CHECK_THROWS_AS(Sampler(settings), InputError);
}

TEST_CASE("Every declared stop token ends a response, on the last allowed position too") {
  const Sampler sampler({.model = small_model("llama", R"("eos_token_id": [3, 7])")});
  std::set<Token> stops;
  for (const Response& response : sampler.sample(request_of(1, 2, 600, 2, {.temperature = 5}))) {
    const Token last = response.tokens.back();
    REQUIRE((response.finish == Finish::stop) == (last == 3 || last == 7 || last == 15));
    REQUIRE(response.text.find_first_of("37<") == std::string::npos);
    if (response.finish == Finish::length) REQUIRE(response.tokens.size() == 2);
    if (response.finish == Finish::stop && response.tokens.size() == 2) stops.insert(last);
  }
  CHECK(stops == std::set<Token>{3, 7, 15});
}

TEST_CASE("A stop string ends a response where it is first complete, across tokens") {
  const Sampler sampler;
  const std::string text = sampler.sample(request_of(1, 4, 1, 40)).at(0).text;
  const std::string stop = text.substr(6, 3);
  const Response response =
      sampler.sample(request_of(1, 4, 1, 40, {.ignore_eos = true, .stop = {"never", stop}})).at(0);
  CHECK(response.text == text.substr(0, text.find(stop) + 3));
  CHECK(response.finish == Finish::stop);
}

TEST_CASE("A special token is part of a response's text, and may be a stop string") {
  const Sampler sampler;
  int stopped = 0;
  for (const Response& response :
       sampler.sample(request_of(1, 2, 40, 20, {.temperature = 5, .ignore_eos = true, .stop = {"<eos>"}}))) {
    const bool stops = response.finish == Finish::stop;
    REQUIRE(std::ranges::count(response.tokens, 15) == (stops ? 1 : 0));
    REQUIRE(response.text.ends_with("<eos>") == stops);
    stopped += stops ? 1 : 0;
  }
  CHECK(stopped > 0);
}

TEST_CASE("A response ends at the tag that ends the template's turn, though it is not a control token") {
  ModelSource model = small_model();
  std::string& tokenizer = model.files["tokenizer.json"];
  tokenizer.replace(tokenizer.find(R"("-": 11)"), 3, R"("<end>")");
  model.files["chat_template.jinja"] = "{% for m in messages %}{{ m.content }}<end>{% endfor %}";
  int tagged = 0;
  for (const Response& response : Sampler({.model = model}).sample(request_of(1, 2, 40, 20, {.temperature = 5}))) {
    const bool ends_with_tag = response.tokens.back() == 11;
    REQUIRE(std::ranges::count(response.tokens, 11) == (ends_with_tag ? 1 : 0));
    REQUIRE(response.text.find('<') == std::string::npos);
    tagged += ends_with_tag && response.finish == Finish::stop ? 1 : 0;
  }
  CHECK(tagged > 0);
}

TEST_CASE("The context caps a response, and a bad request changes nothing") {
  const Sampler sampler;
  CHECK(sampler.sample(request_of(1, 1021, 1, 100)).at(0).tokens.size() == 3);
  CHECK_THROWS_WITH(sampler.sample(request_of(1, 1024, 1, 1)), ContainsSubstring("context"));
  CHECK_THROWS_AS(sampler.sample(request_of(1, 0, 1, 1)), InputError);
  CHECK_THROWS_AS(sampler.sample(request_of(1, 1, 0, 1)), InputError);
  CHECK_THROWS_AS(sampler.sample(request_of(1, 1, 1, 1, {.top_p = 0})), InputError);
  CHECK_THROWS_WITH(sampler.sample({.prompt = {21}, .draws = {{.max_new_tokens = 1}}}),
                    ContainsSubstring("vocabulary"));
  sampler.engine->submit(request_of(1, 1, 1, 5), {});
  sampler.engine->cancel(1);
  CHECK_FALSE(sampler.engine->has_work());
}

TEST_CASE("A small batch yields its cores to another role, and a full one does not") {
  const Sampler sampler;
  sampler.engine->submit(request_of(1, 2, 2, 5), {});
  const CoreLease trainer;
  CHECK(sampler.engine->step().yielded);
  sampler.engine->submit(request_of(2, 40, 2, 5), {});
  CHECK(sampler.engine->step().sampled_tokens == 4);
}

/// Weights as another process would hold them, with a factor on their values.
struct Foreign : NamedTensors {
  Foreign(std::shared_ptr<const NamedTensors> original, float times) : inner(std::move(original)), factor(times) {}
  [[nodiscard]] std::vector<std::string> names() const override { return inner->names(); }
  [[nodiscard]] TensorData read(const std::string& name) const override {
    TensorData data = inner->read(name);
    for (float& value : data.values) value *= factor;
    return data;
  }
  std::shared_ptr<const NamedTensors> inner;
  float factor;
};

TEST_CASE("Weights that arrive as plain tensors sample alike, and broken ones are reported") {
  const Sampler sampler;
  const SampleRequest request = request_of(1, 5, 1, 10);
  const Response native = sampler.sample(request).at(0);
  sampler.engine->install({.tensors = std::make_shared<Foreign>(sampler.version(0).tensors, 1.0F)});
  CHECK_THROWS(sampler.engine->install({.tensors = load_policy(small_model("gpt2"), {}, 0)}));
  CHECK(sampler.sample(request).at(0).logprobs == native.logprobs);
  sampler.engine->install(
      {.tensors = std::make_shared<Foreign>(sampler.version(0).tensors, std::numeric_limits<float>::quiet_NaN())});
  CHECK_THROWS_WITH(sampler.sample(request), ContainsSubstring("not finite"));
}

}  // namespace
}  // namespace troupe
