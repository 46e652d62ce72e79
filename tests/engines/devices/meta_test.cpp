#include <ATen/ops/zeros.h>
#include <catch2/generators/catch_generators.hpp>

#include <ranges>

#include "engines/ops/adamw.h"
#include "engines/ops/tensor_options.h"
#include "tests/cuda/host/host_backend.h"
#include "tests/engines/devices/engine_cases.h"
#include "tests/engines/devices/meta_watch.h"

namespace troupe {
namespace {

using testing::MetaWatch;

Placement each_meta_placement() {
  return {.device = DeviceKind::meta, .dtype = GENERATE(ComputeType::fp32, ComputeType::bf16)};
}

void check_placed_well(const MetaWatch& watch) {
  CAPTURE(watch.misplaced, watch.borrowed);
  CHECK(watch.misplaced.empty());
}

TEST_CASE("MetaWatch detects mixed devices and synchronisations") {
  MetaWatch watch;
  const at::Tensor table = at::zeros({4, 2}).to(at::kMeta);
  CHECK(table.index_select(0, at::zeros({3}, at::kLong)).sum().item<float>() == 0);
  CHECK(watch.misplaced == std::set<std::string>{"aten::index_select"});
  CHECK(watch.waits == std::vector<std::string>{"blocking aten::to", "aten::item"});
}

TEST_CASE("A trainer makes no tensor on the wrong device") {
  TrainingEngineSettings settings{
      .model = testing::fusable_model(GENERATE("qwen3", "mistral", "gpt2", "qwen3_5_moe_text")),
      .placement = each_meta_placement(),
      .micro_batch_tokens = 30};
  SECTION("a policy") {
    settings.head = Head::policy;
  }
  SECTION("a critic that recomputes") {
    settings.head = Head::value;
    settings.recompute_activations = true;
  }
  SECTION("an adapter") {
    settings.lora.rank = 2;
  }
  MetaWatch watch;
  const auto engine = testing::engine_of(settings);
  TrainingBatch batch = testing::batch_of();
  TrainingResponse& truncated = batch.groups.front().responses.front();
  truncated.kept.append(truncated.tokens);
  CHECK(engine->forward(batch).outputs.size() == 9);
  engine->accumulate(batch, *testing::loss_for(settings.head));
  CHECK(engine->step({}).applied);
  check_placed_well(watch);
}

TEST_CASE("A generator makes no tensor on the wrong device, and synchronises with it once a step") {
  const Placement placement = each_meta_placement();
  const ModelSource model = testing::fusable_model(GENERATE("qwen3", "mistral", "gpt2"));
  const SamplingSettings sampling = GENERATE(SamplingSettings{}, SamplingSettings{.temperature = 0},
                                             SamplingSettings{.top_k = 3}, SamplingSettings{.top_p = 0.5});
  MetaWatch watch;
  const auto generator = testing::busy_generator(model, placement, testing::random_tokens(30, 1), sampling);
  for (int step = 0; step < 3; ++step) {
    watch.waits.clear();
    CHECK(generator->step().sampled_tokens == 3);
    CHECK(watch.waits == std::vector<std::string>{"aten::to"});
  }
  check_placed_well(watch);
  // These operators' output sizes depend on values, so they would synchronise with a GPU.
  for (const char* name : {"aten::nonzero", "aten::masked_select"}) CHECK_FALSE(watch.borrowed.contains(name));
}

/// What the last of a few decode steps asks of a GPU that has every fused operation.
std::vector<std::string> decode_events(const std::string& family, int layers, bool graphs) {
  const Placement placement{.device = DeviceKind::meta, .dtype = ComputeType::bf16};
  MetaWatch watch;
  testing::HostBackend backend;
  backend.has_graphs = graphs;
  backend.on_launch = [&] { watch.events.emplace_back("kernel"); };
  backend.allow_all(tensor_options(placement));
  const ModelSource model =
      testing::small_model(family, R"("num_attention_heads": 12, "num_hidden_layers": )" + std::to_string(layers));
  const auto generator = testing::busy_generator(model, placement, testing::random_tokens(30, 1), {.top_p = 0.9});
  for (int step = 0; step < 3; ++step) {
    watch.events.clear();
    watch.waits.clear();
    generator->step();
  }
  CHECK(watch.waits.size() == (inspect_model(model).has_experts ? 2 : 1));  // The routing is read after the tokens.
  check_placed_well(watch);
  return watch.events;
}

TEST_CASE("A fused decode step makes 11 launches a layer, uploads nothing during its forward pass, and waits once") {
  const std::string family = GENERATE("llama", "qwen2", "qwen3");
  const std::vector<std::string> events = decode_events(family, 4, /*graphs=*/false);
  CAPTURE(family, events);
  CHECK(events.size() - decode_events(family, 2, /*graphs=*/false).size() == std::size_t{2} * 11);
  const auto first = std::ranges::find(events, "aten::embedding");
  const auto last = std::ranges::find(events | std::views::reverse, "aten::linear").base();
  REQUIRE(last - first > std::ptrdiff_t{4} * 11);
  CHECK(std::count(first, last, "upload") + std::count(first, last, "wait") == 0);
}

TEST_CASE("With a graph, a decode step's launches do not grow with the layers") {
  const std::string family = GENERATE("qwen3", "qwen3_5_moe_text");
  const std::vector<std::string> events = decode_events(family, 4, /*graphs=*/true);
  CAPTURE(events);
  CHECK(events == decode_events(family, 2, /*graphs=*/true));
  CHECK(events.size() < (family == "qwen3" ? 20 : 30));
}

TEST_CASE("A trainer waits once for a whole batch of micro-batches, and casts each weight once a step") {
  const Placement placement{.device = DeviceKind::meta, .dtype = ComputeType::bf16};
  const auto loss = losses().make(GENERATE("ppo", "gspo", "cross_entropy"), {.entropy_coef = 0.1});
  MetaWatch watch;
  const testing::HostBackend backend;
  backend.allow_all(tensor_options(placement));
  const auto engine =
      testing::engine_of({.model = testing::fusable_model("qwen3"), .placement = placement, .micro_batch_tokens = 30});
  const auto casts = [&] {
    watch.events.clear();
    watch.waits.clear();
    engine->accumulate(testing::batch_of(), *loss);
    CHECK(watch.waits == std::vector<std::string>{"aten::to"});
    return std::ranges::count(watch.events, "aten::to");
  };
  const auto first = casts();
  CHECK(first - casts() == 2 * 8 + 2);  // Four matrices and four norms a layer, the last norm and the head.
  engine->step({});
  CHECK(casts() == first);
  CHECK_FALSE(watch.borrowed.contains("aten::nonzero"));
  check_placed_well(watch);
}

TEST_CASE("The gradient's norm synchronises once, and moments in host memory stay there") {
  MetaWatch watch;
  std::vector<AdamState> states;
  for (const at::DeviceType moments : {at::kMeta, at::kMeta, at::kCPU, at::kMeta}) {
    states.push_back({.parameter = at::zeros({3}, at::device(at::kMeta)),
                      .first = at::zeros({3}, at::device(moments)).fill_(1),
                      .second = at::zeros({3}, at::device(moments))});
  }
  CHECK(sum_of_squared_gradients(states) == 0);
  CHECK(watch.waits.size() == 1);

  watch.waits.clear();
  adamw_update(states, {}, 1, 1);
  CHECK(watch.waits == std::vector<std::string>{"aten::copy_", "aten::copy_"});
  CHECK(states[2].first.sum().item<float>() == 0);
  check_placed_well(watch);
}

}  // namespace
}  // namespace troupe
