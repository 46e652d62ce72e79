#include <fmt/format.h>
#include <fmt/ranges.h>

#include "pipelines/config/placement.h"
#include "pipelines/config/render.h"
#include "pipelines/plan/memory_estimate.h"
#include "tests/pipelines/config_fixture.h"

namespace troupe::testing {
namespace {

const std::string local = std::string(minimal_config) + "cluster: {launcher: local}\n";

/// Each slot that runs a model, as NAME HOST:GPUS, on hosts with `gpus` of them.
Texts slots(const Config& config, std::int64_t gpus) {
  Texts lines;
  for (const NodePlan& node : plan_processes(config)) {
    for (const WorkerSlot& slot : node.slots) {
      if (slot.devices.empty()) continue;
      lines.push_back(
          fmt::format("{}-{} {}:{}", slot.role, slot.rank, node.host, fmt::join(gpus_of(config, slot, gpus), ",")));
    }
  }
  return lines;
}

TEST_CASE_METHOD(ConfigFixture, "a layout that cannot be is refused by name") {
  const std::vector<std::pair<Texts, std::string>> cases = {
      {{"policy={workers: 3, tensor_parallel: 2}"}, "policy.tensor_parallel: groups of 2 cannot be made"},
      {{"algorithm.advantage=gae", "critic.tensor_parallel=2"}, "critic.tensor_parallel: groups of 2"},
      {{"policy.offload=all"}, "policy.offload: with all, training and sampling alternate"},
      {{"policy.offload=all", "run.kind=sft"}, "policy.offload: all is for sharing devices"},
      {{"generator={workers: 2, tensor_parallel: 2}", "cluster={pools.a.devices: [0, 1, 2], place.generator: a}"},
       "generator.tensor_parallel: generator.workers: 2 need 2 devices of one host each"},
      {{"policy.pipeline_parallel=2"}, "policy.pipeline_parallel: pipeline parallelism is not supported"},
      {{"critic.context_parallel=2"}, "critic.context_parallel: context parallelism is not supported"},
      {{"generator.expert_parallel=2"}, "generator.expert_parallel: expert parallelism is not supported"}};
  for (const auto& [overrides, expected] : cases) CHECK_THAT(mistakes(local, overrides), ContainsSubstring(expected));
  accept(local, {"policy.pipeline_parallel=1"});

  accept(local, {"policy={engine: sharded, workers: 2, tensor_parallel: 2}"});
  CHECK_THAT(joined(diagnostics.warnings()), ContainsSubstring("policy.engine: has no effect: there is only one"));
}

TEST_CASE_METHOD(ConfigFixture, "workers take their pools' GPUs, or else the host's in rotation") {
  const Config unlisted = accept(local, {"policy.workers=3", "generator.tensor_parallel=2"});
  CHECK(slots(unlisted, 8) == Texts{"policy-0 :0", "policy-1 :1", "policy-2 :2", "generator-0 :3,4"});
  CHECK(slots(unlisted, 2) == Texts{"policy-0 :0", "policy-1 :1", "policy-2 :0", "generator-0 :1,0"});
  CHECK(slots(accept(minimal_config, {"generator.tensor_parallel=2"}), 8) == Texts{"policy-0 :0", "generator-0 :0,1"});
  CHECK(slots(accept(local, {"cluster={pools.a.devices: [2], place.generator: a}"}), 4) ==
        Texts{"policy-0 :3", "generator-0 :2"});

  // No tensor-parallel group spans hosts, and a generator takes what is still free.
  CHECK(slots(accept(local, {"cluster={launcher: ssh, pools.all: {hosts: [a, b], devices: [0, 1, 2, 3]}}",
                             "cluster.place={policy: all, generator: all}", "generator.tensor_parallel=2",
                             "policy={workers: 6, tensor_parallel: 2}"}),
              4) == Texts{"policy-0 a:0", "policy-1 a:1", "policy-2 a:2", "policy-3 a:3", "policy-4 b:0",
                          "policy-5 b:1", "generator-0 b:2,3"});
}

/// A model of 6.7 billion parameters, known only by its config.
struct LargeModel : ConfigFixture {
  LargeModel() {
    std::filesystem::create_directory(folder / "model");
    for (const auto& [name, text] : open_model("builtin:tiny").files) write_file(folder / "model" / name, text);
    write_file(folder / "model/config.json", R"({"model_type": "llama", "hidden_size": 4096,
        "intermediate_size": 11008, "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 32,
        "vocab_size": 32000, "max_position_embeddings": 4096})");
    write_file(folder / "rows.jsonl", R"({"prompt": "6+1=", "label": 7})");
    write_file(folder / "run.yaml",
               "run: {dir: out}\nmodel: {path: ./model}\ndata: {train: rows.jsonl, chat_template: false}\n"
               "cluster: {launcher: manual, device_memory_gb: 80}\n");
  }

  RunPlan plan(const Texts& overrides) {
    diagnostics = {};
    return plan_run(folder / "run.yaml", overrides, Purpose::train, diagnostics);
  }

  MemoryEstimate first_gpu(const Texts& overrides) { return estimate_run(plan(overrides)).gpus.at({"", 0}).memory; }

  [[nodiscard]] std::string said() const { return joined(diagnostics.mistakes()) + joined(diagnostics.warnings()); }
};

TEST_CASE_METHOD(LargeModel, "sizes that are auto are the largest that fit the GPU, and stay a CPU's on a CPU") {
  const auto chosen = [&](const std::string& more) {
    return plan({"model.lora.rank=8", "rollout={prompts_per_step: 128, max_new_tokens: 256}", more}).config;
  };
  const Config large = chosen("cluster.device_memory_gb=180");
  CHECK(large.policy.micro_batch_tokens.value == 8192);
  CHECK(large.generator.max_batch.value == 512);
  CHECK(large.generator.prefill_tokens.value == 8192);
  const Config small = chosen("cluster.device_memory_gb=48");
  CHECK(small.policy.micro_batch_tokens.value < 8192);
  CHECK(small.generator.max_batch.value < 512);
  CHECK(said().find("may take") == std::string::npos);
  CHECK(chosen("generator.kv_cache_gb=10").generator.max_batch.value == 128);
  CHECK(chosen("policy.micro_batch_tokens=300").policy.micro_batch_tokens.value == 300);
  const Config on_cpu = chosen("run.device=cpu");
  CHECK(on_cpu.policy.micro_batch_tokens.value == 2048);
  CHECK(on_cpu.generator.max_batch.value == 64);
  CHECK(on_cpu.generator.prefill_tokens.value == 512);

  const RunPlan planned = plan({"model.lora.rank=8"});
  CHECK_THAT(describe_placement(planned), ContainsSubstring("policy.micro_batch_tokens: 8192 (auto)"));
  CHECK_THAT(render_config(workers_config(planned)), ContainsSubstring("micro_batch_tokens: 8192"));
}

TEST_CASE_METHOD(LargeModel, "a process that both receives weights and joins collectives is known") {
  const auto joins = [&](const Texts& overrides) {
    return receives_beside_collectives(plan(overrides).config, "generator");
  };
  CHECK(joins({"policy.workers=2", "generator.workers=2", "cluster.colocate=[[policy, generator]]"}));
  CHECK_FALSE(joins({"policy.workers=2", "generator.workers=2"}));
  CHECK_FALSE(joins({"cluster.colocate=[[policy, generator]]"}));
}

TEST_CASE_METHOD(LargeModel, "the estimate knows sharding, tensor parallelism, bf16, recomputation and offloading") {
  const std::string same_tokens = "policy.micro_batch_tokens=2048";
  const MemoryEstimate whole = first_gpu({"run.dtype=fp32", same_tokens});
  CHECK(whole.least() == 16 * plan({}).policy.summary.parameters);
  CHECK(first_gpu({"run.dtype=fp32", "policy={workers: 4, tensor_parallel: 4}"}).least() == whole.least() / 4);

  const MemoryEstimate sharded = first_gpu({"policy={engine: sharded, workers: 4}", same_tokens});
  CHECK(sharded.moments == whole.moments / 4);
  CHECK(sharded.least() > whole.least() / 4);
  CHECK(sharded.least() < whole.least() * 3 / 10);
  CHECK(sharded.activations < whole.activations * 6 / 10);
  CHECK(first_gpu({"policy.recompute_activations=true", same_tokens}).activations < sharded.activations / 3);

  const RunEstimate offloaded = estimate_run(plan({"policy.offload=optimizer"}));
  CHECK(offloaded.gpus.at({"", 0}).memory.moments == 0);
  CHECK(offloaded.hosts.at("").moments == whole.moments);
}

TEST_CASE_METHOD(LargeModel, "the estimate counts each response's copy of a long prompt's keys and values") {
  write_file(folder / "rows.jsonl", R"({"label": 7, "prompt": ")" + std::string(4000, '1') + "\"}");
  const auto with_samples = [&](const std::string& samples) {
    return first_gpu(
               {"policy.micro_batch_tokens=4001", "rollout={max_new_tokens: 1, samples_per_prompt: " + samples + "}"})
        .activations;
  };
  const std::int64_t one_copy = std::int64_t{4000} * 2 * 4096 * 2;
  const std::int64_t added = with_samples("18") - with_samples("2");
  CHECK(added > 16 * one_copy);
  CHECK(added < 16 * one_copy * 32);  // Not in every layer at once.
}

TEST_CASE_METHOD(LargeModel, "the estimate gives each query head its own keys where flash attention does not fit") {
  write_file(folder / "rows.jsonl", R"({"label": 7, "prompt": ")" + std::string(4000, '1') + "\"}");
  const auto with_heads_of = [&](const std::string& width) {
    write_file(folder / "model/config.json", R"({"model_type": "llama", "hidden_size": 4096, "vocab_size": 1000,
        "intermediate_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 16, "num_key_value_heads": 1,
        "max_position_embeddings": 4096, "head_dim": )" +
                                                 width + "}");
    return first_gpu({}).activations;
  };
  const std::int64_t widest = with_heads_of("256");
  CHECK(with_heads_of("248") < widest);
  CHECK(with_heads_of("264") > widest * 5 / 4);
  CHECK(with_heads_of("250") > widest * 5 / 4);
}

TEST_CASE_METHOD(LargeModel, "auto shards what would not fit, and what cannot fit is refused") {
  CHECK(plan({"policy.workers=8", "model.lora.rank=8"}).config.policy.engine == "replicated");
  const RunPlan sharded = plan({"policy.workers=8"});
  CHECK_THAT(said(), !ContainsSubstring("on GPU"));
  CHECK_THAT(describe_placement(sharded), ContainsSubstring("policy.engine: sharded (auto), on 8 x 1 workers"));
  CHECK_THAT(render_config(workers_config(sharded)), ContainsSubstring("engine: sharded"));
  CHECK_THAT(render_config(sharded.config), !ContainsSubstring("engine: sharded"));

  plan({"policy={workers: 8, engine: replicated}"});
  CHECK_THAT(joined(diagnostics.mistakes()), ContainsSubstring("on GPU 0 of this host (policy), which has 80.0"));
}

TEST_CASE_METHOD(LargeModel, "a generator that shares its GPU gets the KV cache that the others leave") {
  const Texts shared = {"policy={engine: sharded, workers: 8}", "rollout={max_staleness: 0, max_new_tokens: 4000}",
                        "cluster={pools.a.devices: [0, 1, 2, 3, 4, 5, 6, 7], place: {policy: a, generator: a}}"};
  CHECK_FALSE(workers_config(plan({shared[0], shared[1]})).generator.kv_cache_gb);
  const std::optional<double> beside = workers_config(plan(shared)).generator.kv_cache_gb;
  REQUIRE(beside);
  CHECK(in_gib(first_gpu(shared).peak()) <= 80);
  CHECK(workers_config(plan({shared[0], shared[1], shared[2], "policy.offload=all"})).generator.kv_cache_gb > *beside);
}

TEST_CASE_METHOD(LargeModel, "settings are checked against the model and the device") {
  const std::vector<std::pair<Texts, std::string>> cases = {
      {{"policy={workers: 3, tensor_parallel: 3}"}, "policy.tensor_parallel: "},
      {{"generator.tensor_parallel=3"}, "generator.tensor_parallel: "},
      {{"generator.quantization=int8"}, "generator.quantization: int8 is for a CPU"},
      {{"generator.kv_cache_gb=81"}, "generator.kv_cache_gb: is more than the 80.0 GiB"},
      {{"algorithm.advantage=gae", "policy.workers=8", "critic.workers=8", "cluster.colocate=[[policy, critic]]"},
       "cluster.colocate: on GPUs"},
      {{"run.deterministic=true"}, "run.deterministic: on a GPU"},
      {{"run.device=cpu", "policy.offload=optimizer"}, "policy.offload: saves nothing on a CPU"},
      {{"run.device=cpu"}, "cluster.device_memory_gb: has no effect"}};
  for (const auto& [overrides, expected] : cases) {
    plan(overrides);
    CHECK_THAT(said(), ContainsSubstring(expected));
  }
}

}  // namespace
}  // namespace troupe::testing
