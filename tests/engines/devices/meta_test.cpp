#include <ATen/ops/zeros.h>
#include <catch2/generators/catch_generators.hpp>

#include "engines/ops/adamw.h"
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
  TrainingEngineSettings settings{.model = testing::fusable_model(GENERATE("qwen3", "mistral", "gpt2")),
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
