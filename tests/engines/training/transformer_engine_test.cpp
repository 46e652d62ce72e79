#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include <algorithm>
#include <fstream>
#include <limits>

#include "engines/support/files.h"
#include "engines/support/interrupt.h"
#include "tests/engines/training/training_cases.h"
#include "tests/helpers/allocated_bytes.h"
#include "tests/helpers/use_kernels.h"

namespace troupe {
namespace {

using testing::batch_of;
using testing::check_gradients_match;
using testing::engine_of;
using testing::gradient_of;
using testing::loss_for;
using testing::norm_of;
using testing::same_tensors;
using testing::small_model;

constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

TEST_CASE("The gradient depends neither on the split, nor on the kernels, nor on recomputation") {
  const Head head = GENERATE(Head::policy, Head::value);
  const TrainingBatch batch = batch_of(
      GENERATE(Aggregation::token_mean, Aggregation::sequence_mean, Aggregation::sequence_sum, Aggregation::constant));
  TrainingEngineSettings settings{.model = small_model(GENERATE("qwen2", "gpt2")), .head = head};
  const testing::UseKernels plain("plain");
  const auto expected = gradient_of(settings, batch, *loss_for(head));
  for (const std::string& kernels : supported_kernels()) {
    const testing::UseKernels use(kernels);
    for (const std::int64_t tokens : {1, 38, 60, 2048}) {
      settings.micro_batch_tokens = tokens;
      settings.recompute_activations = tokens == 38;
      check_gradients_match(*gradient_of(settings, batch, *loss_for(head)), *expected);
    }
    const auto engine = engine_of(settings);
    for (const TrainingGroup& group : batch.groups) engine->accumulate({{group}, batch.temperature}, *loss_for(head));
    check_gradients_match(*engine->gradients(), *expected);
  }
}

/// The weighted sum of log-probabilities and entropies, which reports `by_token` as its separates_by_token.
struct LinearLoss : Loss {
  explicit LinearLoss(bool by_token) : separable(by_token) {}
  [[nodiscard]] LossOutput evaluate(const LossInput& input) const override {
    lengths.push_back(input.lengths);
    return {.loss = input.outputs.add(input.entropy, 0.3).mul(input.weights).sum()};
  }
  [[nodiscard]] bool separates_by_token() const override { return separable; }
  bool separable;
  mutable std::vector<std::vector<std::int64_t>> lengths;
};

std::int64_t peak_resident_bytes() {
  const std::string status = read_file("/proc/self/status");
  return std::stoll(status.substr(status.find("VmHWM:") + 6)) * 1024;
}

TEST_CASE("With a vocabulary of 150,000 the head runs in chunks, and a loss can still see whole responses") {
  const TrainingEngineSettings settings{.model = small_model("llama", R"("vocab_size": 150000, "hidden_size": 8)")};
  const TrainingBatch batch = batch_of(Aggregation::token_mean, {300, 340});
  std::ofstream("/proc/self/clear_refs") << "5";
  const std::int64_t before = peak_resident_bytes();
  const LinearLoss in_parts(true);
  const LinearLoss whole(false);
  check_gradients_match(*gradient_of(settings, batch, whole), *gradient_of(settings, batch, in_parts));
  CHECK(in_parts.lengths.size() > 1);
  CHECK(whole.lengths == std::vector<std::vector<std::int64_t>>{{300, 340, 300, 340, 300, 340}});
  CHECK(peak_resident_bytes() - before < std::int64_t{1920} * 150000 * 4 * 2 / 3);
}

TEST_CASE("Log-probabilities do not depend on the split") {
  const auto whole = engine_of()->forward(batch_of()).outputs;
  const auto split = engine_of({.model = small_model(), .micro_batch_tokens = GENERATE(1, 26)})->forward(batch_of());
  REQUIRE(split.outputs.size() == whole.size());
  for (std::size_t at = 0; at < whole.size(); ++at) testing::check_close(split.outputs[at], whole[at]);
}

TEST_CASE("A value is that of the state before its token") {
  const auto critic = engine_of({.model = small_model(), .head = Head::value});
  const auto values =
      critic->forward({.groups = {{.prompt = {1, 2}, .responses = {{.tokens = {3, 4, 5}}, {.tokens = {3, 9, 5}}}}}})
          .outputs;
  CHECK(std::abs(values[0][0] - values[1][0]) < 1e-6);
  CHECK(std::abs(values[0][1] - values[1][1]) < 1e-6);
  CHECK(std::abs(values[0][2] - values[1][2]) > 1e-3);
}

TEST_CASE("Masks come from weights alone") {
  TrainingBatch batch = batch_of();
  TrainingResponse& response = batch.groups[0].responses[1];
  response.weights[3] = 0;
  const auto expected = gradient_of({.model = small_model()}, batch, *loss_for());
  for (auto& [name, values] : response.columns) values[3] = not_a_number;
  CHECK(same_tensors(*gradient_of({.model = small_model()}, batch, *loss_for()), *expected));

  const TrainingBatch only_stop{.groups = {{.prompt = {15}, .responses = {{.tokens = {15}, .weights = {1}}}}}};
  CHECK(norm_of(gradient_of({.model = small_model()}, only_stop, LinearLoss(true))->read("lm_head.weight").values) > 0);
}

TEST_CASE("Responses with no advantage are skipped, except the first of a step") {
  TrainingBatch batch = batch_of();
  for (TrainingResponse& response : batch.groups[0].responses)
    std::ranges::fill(response.columns[column::advantages], 0);
  const auto engine = engine_of();
  CHECK(engine->accumulate(batch, *loss_for())[total::tokens] == 1 + 48);
  batch.groups.erase(batch.groups.begin());
  check_gradients_match(*engine->gradients(), *gradient_of({.model = small_model()}, batch, *loss_for()));
}

StepResult train(TrainingEngine& engine, const TrainingBatch& batch = batch_of(), double grad_clip = 1) {
  engine.accumulate(batch, *loss_for());
  return engine.step({.optimizer = {.lr = 1e-2, .weight_decay = 0.1, .grad_clip = grad_clip}, .denominator = 72});
}

TEST_CASE("A step divides by the denominator, reports that norm, and then clips") {
  const auto engine = engine_of();
  const std::string name = "model.norm.weight";
  engine->accumulate(batch_of(), *loss_for());
  const auto gradient = engine->gradients();
  const auto before = engine->snapshot();
  double norm = 0;
  for (const std::string& each : gradient->names()) norm = std::hypot(norm, norm_of(gradient->read(each).values));

  // With no momentum and a huge epsilon, AdamW subtracts the gradient itself.
  const StepResult result =
      engine->step({.optimizer = {.lr = 1e6, .beta1 = 0, .beta2 = 0, .eps = 1e6, .grad_clip = 0.5}, .denominator = 8});
  REQUIRE(result.grad_norm > 0.5);
  CHECK(std::abs(result.grad_norm * 8 / norm - 1) < 1e-5);
  std::vector<float> expected = before->read(name).values;
  std::ranges::transform(expected, gradient->read(name).values, expected.begin(),
                         [&](float weight, float slope) { return weight - static_cast<float>(slope * 0.5 / norm); });
  testing::check_close(engine->snapshot()->read(name).values, expected, 1e-6);
  CHECK(norm_of(engine->gradients()->read(name).values) == 0);
}

TEST_CASE("Later steps leave a snapshot alone") {
  const testing::UseKernels use(GENERATE(from_range(supported_kernels())));
  const auto engine = engine_of();
  const auto first = engine->snapshot();
  for (int step = 0; step < 3; ++step) train(*engine);
  CHECK(same_tensors(*first, *engine_of()->snapshot()));
  CHECK_FALSE(same_tensors(*first, *engine->snapshot()));
}

TEST_CASE("A step that is not finite changes neither weights nor moments") {
  const testing::UseKernels use(GENERATE(from_range(supported_kernels())));
  TrainingBatch broken = batch_of();
  broken.groups[1].responses[1].columns[column::advantages][2] =
      GENERATE(not_a_number, std::numeric_limits<float>::infinity());
  const auto disturbed = engine_of();
  const auto clean = engine_of();
  CHECK(train(*disturbed).applied);
  CHECK_FALSE(train(*disturbed, broken, GENERATE(0.0, 1.0)).applied);
  train(*clean);
  CHECK(same_tensors(*disturbed->snapshot(), *clean->snapshot()));
  train(*disturbed);
  train(*clean);
  CHECK(same_tensors(*disturbed->snapshot(), *clean->snapshot()));
}

TEST_CASE("Restoring a state equals an uninterrupted run, and later steps leave the state alone") {
  const ModelSource model = small_model(GENERATE("llama", "gpt2"));
  const auto unbroken = engine_of({.model = model});
  train(*unbroken);
  const TrainerState state = unbroken->state();
  train(*unbroken);

  const auto resumed = engine_of({.model = model, .seed = 1});
  resumed->accumulate(batch_of(), *loss_for());
  resumed->restore(state);
  train(*resumed);
  CHECK(same_tensors(*resumed->snapshot(), *unbroken->snapshot()));
}

/// Asks for a stop in the middle of a micro-batch, between its forward and its backward pass.
struct StoppingLoss : LinearLoss {
  StoppingLoss() : LinearLoss(true) {}
  [[nodiscard]] LossOutput evaluate(const LossInput& input) const override {
    stop.request_stop();
    return LinearLoss::evaluate(input);
  }
  std::stop_source stop;
};

TEST_CASE("A stop request does not wait for the micro-batch to end") {
  if (cpu_kernels() == nullptr) SKIP("LibTorch's own backward pass cannot be interrupted");
  const auto engine = engine_of();
  const StoppingLoss loss;
  const InterruptScope scope(loss.stop.get_token());
  CHECK_THROWS_AS(engine->accumulate(batch_of(), loss), Interrupted);
  CHECK(loss.lengths.size() == 1);
}

TEST_CASE("A frozen model gives the same outputs in a quarter of the memory, and refuses to train") {
  TrainingEngineSettings settings{.model = small_model("llama", R"("vocab_size": 20000)")};
  const std::size_t empty = testing::allocated_bytes();
  const auto trainable = engine_of(settings);
  const std::size_t with_trainable = testing::allocated_bytes();
  settings.frozen = true;
  const auto frozen = engine_of(settings);
  CHECK(testing::allocated_bytes() - with_trainable < (with_trainable - empty) * 3 / 10);
  CHECK(frozen->forward(batch_of()).outputs == trainable->forward(batch_of()).outputs);
  CHECK(same_tensors(*frozen->snapshot(), *trainable->snapshot()));
  CHECK_THROWS_AS(frozen->accumulate(batch_of(), *loss_for()), std::logic_error);
  CHECK_THROWS_AS(frozen->step({}), std::logic_error);
  CHECK_THROWS_AS(frozen->restore(trainable->state()), std::logic_error);
}

TEST_CASE("A malformed batch is refused") {
  TrainingBatch batch = batch_of();
  TrainingResponse& response = batch.groups[2].responses[0];
  SECTION("an id outside the vocabulary") {
    response.tokens[0] = 21;
  }
  SECTION("a token that was not kept") {
    response.kept.append(std::vector<Token>{(response.tokens[0] + 1) % 21});
  }
  SECTION("a short column") {
    response.columns[column::advantages].clear();
  }
  SECTION("too many weights") {
    response.weights.push_back(1);
  }
  CHECK_THROWS_AS(engine_of()->accumulate(batch, *loss_for()), InputError);
}

}  // namespace
}  // namespace troupe
