#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <spawn.h>
#include <sys/wait.h>

#include <csignal>
#include <limits>

#include "engines/ops/common/tensors.h"
#include "engines/support/interrupt.h"
#include "engines/training/batch_split.h"
#include "tests/engines/training/ranks.h"
#include "tests/engines/training/training_cases.h"
#include "tests/helpers/use_kernels.h"

namespace troupe::testing {
namespace {

using Catch::Matchers::ContainsSubstring;
using std::chrono::seconds;

constexpr StepRequest step_request{.optimizer = {.lr = 1e-2}, .denominator = 72};

/// One engine for each rank, driven as a trainer group drives them.
struct Replicas {
  Replicas(const TrainingEngineSettings& settings, std::size_t size) {
    const auto groups = join_all({.size = static_cast<std::int64_t>(size)});
    engines = on_each_rank(size, [&](std::size_t rank) {
      TrainingEngineSettings own = settings;
      own.ranks = groups[rank];
      return engine_of(own);
    });
  }

  void accumulate(const std::vector<TrainingBatch>& parts, const Loss& loss, bool last) const {
    on_each_rank(engines.size(), [&](std::size_t rank) {
      if (last) engines[rank]->expect_last_batch();
      return engines[rank]->accumulate(parts[rank], loss);
    });
  }

  [[nodiscard]] std::vector<StepResult> step() const {
    return on_each_rank(engines.size(), [&](std::size_t rank) { return engines[rank]->step(step_request); });
  }

  [[nodiscard]] bool all_hold(const NamedTensors& weights) const {
    return std::ranges::all_of(engines, [&](const auto& engine) { return same_tensors(*engine->snapshot(), weights); });
  }

  std::vector<std::shared_ptr<TrainingEngine>> engines;
};

TEST_CASE("1, 2 and 3 ranks give one process's gradient, also when one gets no samples") {
  const Head head = GENERATE(Head::policy, Head::value);
  const auto [size, idle] =
      GENERATE(table<std::size_t, bool>({{1, false}, {2, false}, {3, false}, {2, true}, {3, true}}));
  TrainingEngineSettings settings{.model = small_model(size == 2 ? "gpt2" : "qwen2"), .head = head};
  const auto alone = engine_of(settings);
  settings.micro_batch_tokens = 30;
  const Replicas replicas(settings, size);
  const TrainingBatch early = batch_of(Aggregation::token_mean, {4, 9});
  for (int step = 0; step < 2; ++step) {
    alone->restore(replicas.engines[0]->state());
    for (const bool last : {false, true}) {
      const TrainingBatch batch = last ? batch_of() : early;
      std::vector<TrainingBatch> parts = split_batch(batch, size - (idle ? 1 : 0));
      if (idle) parts.emplace(parts.begin() + step);
      replicas.accumulate(parts, *loss_for(head), last);
      alone->accumulate(batch, *loss_for(head));
    }
    for (const auto& engine : replicas.engines) check_gradients_match(*engine->gradients(), *alone->gradients());
    const double norm = alone->step(step_request).grad_norm;
    for (const StepResult& result : replicas.step()) CHECK(std::abs(result.grad_norm / norm - 1) < 1e-4);
    CHECK(replicas.all_hold(*replicas.engines[0]->snapshot()));
  }
}

TEST_CASE("Ranks repeat their results bit for bit, with or without overlap") {
  const Replicas overlapped({.model = small_model()}, 3);
  const Replicas serial({.model = small_model()}, 3);
  for (int step = 0; step < 3; ++step) {
    for (const Replicas* replicas : {&overlapped, &serial}) {
      replicas->accumulate(split_batch(batch_of(), 3), *loss_for(), replicas == &overlapped);
      CHECK(replicas->step()[0].applied);
    }
  }
  CHECK(overlapped.all_hold(*serial.engines[0]->snapshot()));
}

/// This loss is infinite for a response of five tokens, while its gradient stays finite.
struct OverflowingLoss : Loss {
  [[nodiscard]] LossOutput evaluate(const LossInput& input) const override {
    return {.loss = input.outputs.sum().add(input.lengths[0] == 5 ? std::numeric_limits<double>::infinity() : 0)};
  }
};

TEST_CASE("A loss that is not finite on one rank makes all skip that step") {
  const Replicas replicas({.model = small_model()}, 3);
  const auto before = replicas.engines[0]->snapshot();
  const bool last = GENERATE(false, true);
  replicas.accumulate({batch_of(), batch_of(Aggregation::token_mean, {5}), {}}, OverflowingLoss(), last);
  for (const StepResult& result : replicas.step()) CHECK((!result.applied && std::isfinite(result.grad_norm)));
  CHECK(replicas.all_hold(*before));
  replicas.accumulate({batch_of(), {}, {}}, OverflowingLoss(), last);
  for (const StepResult& result : replicas.step()) CHECK(result.applied);
}

TEST_CASE("Ranks restore a state together, even after one refused its last batch") {
  const Replicas replicas({.model = small_model()}, 2);
  const TrainerState state = replicas.engines[0]->state();
  CHECK_THROWS_AS(replicas.accumulate({batch_of(), {.temperature = 0}}, *loss_for(), true), InputError);
  CHECK_THROWS_AS(replicas.engines[0]->accumulate(batch_of(), *loss_for()), std::logic_error);
  on_each_rank(2, [&](std::size_t rank) {
    replicas.engines[rank]->restore(state);
    return true;
  });
  replicas.accumulate(split_batch(batch_of(), 2), *loss_for(), true);
  check_gradients_match(*replicas.engines[1]->gradients(),
                        *gradient_of({.model = small_model()}, batch_of(), *loss_for()));
}

TEST_CASE("Ranks with different models are refused at the start") {
  const auto groups = join_all({.size = 2});
  const auto make = [&](std::size_t rank) {
    return engine_of({.model = small_model(rank == 0 ? "llama" : "gpt2"), .ranks = groups[rank]});
  };
  CHECK_THROWS_AS(on_each_rank(2, make), InputError);
}

/// Acts as if a second rank had the same gradient, and answered at once.
struct Mirror : RankGroup {
  Work all_reduce(const at::Tensor& tensor, Reduction reduction) override {
    if (reduction == Reduction::sum) {
      tensor.mul_(2);
      summed.request_stop();
    }
    return 0;
  }
  void wait(Work /*work*/) override {}
  [[nodiscard]] std::int64_t rank() const override { return 0; }
  [[nodiscard]] std::int64_t size() const override { return 2; }
  Work all_gather(const at::Tensor& /*own*/, const at::Tensor& /*whole*/) override { unused(); }
  Work reduce_scatter(const at::Tensor& /*whole*/, const at::Tensor& /*own*/) override { unused(); }
  std::shared_ptr<RankGroup> subgroup(const std::vector<std::int64_t>& /*members*/) override { unused(); }
  [[noreturn]] static void unused() { throw std::logic_error("replicas only sum their gradients"); }
  std::stop_source summed;
};

TEST_CASE("No gradient is sent before it is complete") {
  const UseKernels use(GENERATE(from_range(supported_kernels())));
  TrainingEngineSettings settings{.model = small_model(GENERATE("qwen2", "gpt2")),
                                  .micro_batch_tokens = GENERATE(25, 60),
                                  .recompute_activations = GENERATE(false, true)};
  const auto single = gradient_of(settings, batch_of(), *loss_for());
  settings.ranks = std::make_shared<Mirror>();
  const auto engine = engine_of(settings);
  engine->expect_last_batch();
  engine->accumulate(batch_of(), *loss_for());
  const auto doubled = engine->gradients();
  for (const std::string& name : single->names()) {
    std::vector<float> expected = single->read(name).values;
    for (float& value : expected) value *= 2;
    REQUIRE(doubled->read(name).values == expected);
  }
}

TEST_CASE("The exchange begins while the last backward pass still runs") {
  if (cpu_kernels() == nullptr) SKIP("LibTorch's own backward pass cannot be interrupted");
  const auto mirror = std::make_shared<Mirror>();
  const auto engine =
      engine_of({.model = small_model(), .recompute_activations = GENERATE(false, true), .ranks = mirror});
  const InterruptScope scope(mirror->summed.get_token());
  engine->accumulate(batch_of(), *loss_for());
  engine->expect_last_batch();
  CHECK_THROWS_AS(engine->accumulate(batch_of(), *loss_for()), Interrupted);
}

float sum_over(RankGroup& group, float own) {
  const at::Tensor value = to_tensor(std::array{own}, at::kCPU);
  group.wait(group.all_reduce(value, Reduction::sum));
  return value.item<float>();
}

TEST_CASE("A rank that is busy for longer than the timeout is waited for") {
  const auto groups = join_all({.size = 2, .silence_timeout = seconds(3)});
  const auto sums = on_each_rank(2, [&](std::size_t rank) {
    std::this_thread::sleep_for(seconds(4 * rank));
    return sum_over(*groups[rank], 1.5F);
  });
  CHECK(sums == std::vector{3.0F, 3.0F});
}

TEST_CASE("A wait ends on a stop request, and when another rank leaves") {
  auto groups = join_all({.size = 3});
  {
    std::stop_source stop;
    stop.request_stop();
    const InterruptScope scope(stop.get_token());
    CHECK_THROWS_AS(sum_over(*groups[0], 1), Interrupted);
  }
  groups.pop_back();
  for (const auto& group : groups) CHECK_THROWS_WITH(sum_over(*group, 1), ContainsSubstring("another rank"));
}

TEST_CASE("A rank listens on the address that it is given") {
  const auto groups = join_all({.size = 2, .address = "127.0.0.77"});
  CHECK_THAT(read_file("/proc/net/tcp"), ContainsSubstring(" 4D00007F:"));
}

TEST_CASE("second rank", "[.]") {
  const char* const folder = std::getenv("TROUPE_TEST_RENDEZVOUS");
  if (folder == nullptr) SKIP("another test starts this one");
  const auto group = join_rank_group({.rank = 1, .size = 2, .rendezvous = std::make_shared<FolderRendezvous>(folder)});
  CHECK(sum_over(*group, 2) == 3);
  std::this_thread::sleep_for(seconds(60));
}

class SecondRank {
 public:
  explicit SecondRank(const std::filesystem::path& folder) {
    std::string program = "/proc/self/exe";
    std::string test = "second rank";
    std::string variable = "TROUPE_TEST_RENDEZVOUS=" + folder.string();
    const std::array<char*, 3> arguments{program.data(), test.data()};
    const std::array<char*, 2> environment{variable.data()};
    REQUIRE(::posix_spawn(&pid_, program.c_str(), nullptr, nullptr, arguments.data(), environment.data()) == 0);
  }
  ~SecondRank() {
    signal(SIGKILL);
    ::waitpid(pid_, nullptr, 0);
  }
  SecondRank(const SecondRank&) = delete;
  SecondRank& operator=(const SecondRank&) = delete;

  void signal(int number) const { ::kill(pid_, number); }

 private:
  pid_t pid_ = 0;
};

TEST_CASE("A rank whose process dies or freezes gives an error") {
  const TempFolder folder;
  const SecondRank other(folder.path());
  const int signal = GENERATE(SIGKILL, SIGSTOP);
  const auto group = join_rank_group({.size = 2,
                                      .rendezvous = std::make_shared<FolderRendezvous>(folder.path()),
                                      .silence_timeout = seconds(signal == SIGKILL ? 3600 : 3)});
  CHECK(sum_over(*group, 1) == 3);
  other.signal(signal);
  CHECK_THROWS_WITH(sum_over(*group, 1), ContainsSubstring("lost contact"));
  CHECK_THROWS_WITH(sum_over(*group, 1), ContainsSubstring("lost contact"));
}

}  // namespace
}  // namespace troupe::testing
