#include <c10/core/CPUAllocator.h>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "engines/algorithms/loss_outputs.h"
#include "tests/engines/training/ranks.h"
#include "tests/engines/training/training_cases.h"
#include "tests/helpers/use_kernels.h"

namespace troupe::testing {
namespace {

/// While it lives, the CPU runs out of memory as a GPU does, at a chosen allocation of the chosen thread.
class FailingAllocator final : public c10::Allocator {
 public:
  FailingAllocator() { c10::SetCPUAllocator(this); }
  ~FailingAllocator() override { c10::SetCPUAllocator(real_); }
  FailingAllocator(const FailingAllocator&) = delete;
  FailingAllocator& operator=(const FailingAllocator&) = delete;

  /// Returns how many allocations `work` made. Those from `first` to `last` fail.
  static int fail_during(int first, int last, const std::function<void()>& work) {
    plan = {.first = first, .last = last};
    work();
    return std::exchange(plan, {}).made;
  }

  c10::DataPtr allocate(std::size_t bytes) override {
    ++plan.made;
    TORCH_CHECK_WITH(OutOfMemoryError, plan.made < plan.first || plan.made > plan.last, "the card is full");
    return real_->allocate(bytes);
  }

  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return real_->raw_deleter(); }
  void copy_data(void* to, const void* from, std::size_t bytes) const override { default_copy_data(to, from, bytes); }

  static inline thread_local struct Plan {
    int first, last, made;
  } plan;

 private:
  c10::Allocator* real_ = c10::GetCPUAllocator();
};

TEST_CASE("Running out of memory anywhere in a pass leaves the gradient, the totals and the outputs the same") {
  const UseKernels plain("plain");
  const FailingAllocator allocator;
  TrainingEngineSettings settings{.model = small_model("qwen2", R"("tie_word_embeddings": true)"),
                                  .micro_batch_tokens = 40};
  const char* loss_name = "ppo";
  TrainingBatch earlier = batch_of(Aggregation::token_mean, {4, 2});
  double teacher_coef = 0;
  SECTION("a policy") {}
  SECTION("a loss over candidates") {
    teacher_coef = 1;
    for (TrainingGroup& group : earlier.groups) {
      for (TrainingResponse& response : group.responses) {
        const std::size_t size = 2 * response.tokens.size();
        response.candidates = {.width = 2, .columns = {{column::teacher_candidates, std::vector(size, -1.0F)}}};
        for (std::size_t at = 0; at < size; ++at) response.candidates.ids.push_back(static_cast<Token>(at % 7));
      }
    }
  }
  SECTION("a loss over whole responses, with recomputation") {
    loss_name = "gspo";
    settings.recompute_activations = true;
  }
  SECTION("a critic with an adapter") {
    loss_name = "value";
    settings.head = Head::value;
    settings.lora.rank = 2;
  }
  SECTION("a hybrid mixture with a balancing loss") {
    settings.model = small_model("qwen3_5_moe_text");
    settings.balance_coef = 0.5;
  }
  const TrainingBatch batch = batch_of();
  struct Outcome {
    std::shared_ptr<const NamedTensors> gradients;
    Totals totals;
    std::vector<float> outputs;
    int allocations = 0;
  };
  const auto train = [&](int failing) {
    const auto engine = engine_of(settings);
    // This loss is gone by the time that its batch must be computed again.
    engine->accumulate(earlier, *losses().make(loss_name, {.entropy_coef = 0.3, .teacher_coef = teacher_coef}));
    Outcome outcome;
    outcome.outputs = record_outputs(*losses().make(loss_name, {}), batch, [&](const Loss& loss) {
                        outcome.allocations = FailingAllocator::fail_during(
                            failing, failing, [&] { outcome.totals = engine->accumulate(batch, loss); });
                      }).outputs;
    outcome.gradients = engine->gradients();
    return outcome;
  };
  const Outcome expected = train(0);
  for (int failing = 1; failing <= expected.allocations; failing += expected.allocations / 13) {
    CAPTURE(failing, expected.allocations);
    const Outcome actual = train(failing);
    REQUIRE(actual.allocations > expected.allocations);
    check_gradients_match(*actual.gradients, *expected.gradients);
    check_close(actual.outputs, expected.outputs);
    for (const auto& [name, sum] : expected.totals) {
      if (name == total::max_load) continue;  // It measures the micro-batches, which have been halved.
      REQUIRE(std::abs(actual.totals.at(name) - sum) <= 1e-4 * (1 + std::abs(sum)));
    }
  }
}

TEST_CASE("A data-parallel rank that runs out of memory keeps the gradients that it has begun to exchange") {
  const UseKernels plain("plain");
  const FailingAllocator allocator;
  const auto groups = join_all({.size = 2});
  const auto train = [&](int failing) {
    return on_each_rank(2, [&](std::size_t rank) {
      const auto engine = engine_of({.model = small_model(), .ranks = groups[rank]});
      engine->expect_last_batch();
      const int own = rank == 0 ? failing : 0;
      const int allocations =
          FailingAllocator::fail_during(own, own, [&] { engine->accumulate(batch_of(), *loss_for()); });
      engine->step({.optimizer = {.lr = 0}});
      // The next step must train every module again.
      engine->expect_last_batch();
      engine->accumulate(batch_of(), *loss_for());
      const auto later = engine->gradients();
      engine->step({.optimizer = {.lr = 0}});
      return std::tuple(allocations, engine->state().first_moments, later);
    })[0];
  };
  const auto [allocations, moments, later] = train(0);
  for (const int before_the_end : {5, allocations / 5, allocations / 3}) {
    const auto actual = train(allocations - before_the_end);
    CHECK(std::get<0>(actual) > allocations);
    check_gradients_match(*std::get<1>(actual), *moments);
    check_gradients_match(*std::get<2>(actual), *later);
  }
}

TEST_CASE("A forward pass splits too, and memory that holds no sample gives a remedy") {
  const UseKernels plain("plain");
  const FailingAllocator allocator;
  const auto engine = engine_of();
  const ForwardResult expected = engine->forward(batch_of());
  CHECK_THROWS_WITH(FailingAllocator::fail_during(1, INT_MAX, [&] { engine->accumulate(batch_of(), *loss_for()); }),
                    Catch::Matchers::ContainsSubstring("even for one sample at a time"));
  ForwardResult actual;
  FailingAllocator::fail_during(40, 40, [&] { actual = engine->forward(batch_of()); });
  REQUIRE(actual.outputs.size() == expected.outputs.size());
  for (std::size_t index = 0; index < actual.outputs.size(); ++index)
    check_close(actual.outputs[index], expected.outputs[index]);
}

}  // namespace
}  // namespace troupe::testing
