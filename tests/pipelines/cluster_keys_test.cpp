#include <fmt/format.h>

#include "pipelines/config/keys.h"
#include "pipelines/config/node_plan.h"
#include "pipelines/config/placement.h"
#include "pipelines/config/render.h"
#include "pipelines/launch/addresses.h"
#include "pipelines/launch/slurm.h"
#include "pipelines/plan/memory_estimate.h"
#include "tests/pipelines/config_fixture.h"

namespace troupe::testing {
namespace {

const std::string example = minimal_config + R"(
algorithm: {advantage: gae}
policy: {workers: 4}
critic: {workers: 2}
generator: {workers: 3}
cluster:
  launcher: ssh
  pools:
    train: {hosts: [n1], devices: [0, 1, 2, 3]}
    value: {hosts: [n1], devices: [4, 5]}
    sample: {hosts: [n2, n3]}
  place: {policy: train, critic: value, generator: sample}
  network: {interface: ib0, ports: 29500-29600}
  env: {NCCL_DEBUG: WARN}
  setup: source ~/env.sh
)";

/// Each node as NAME HOST[:DEVICE]/NODES_ON_HOST, with +ROLE for each further slot.
Texts layout(const Config& config) {
  Texts lines;
  for (const NodePlan& node : plan_nodes(config)) {
    const WorkerSlot& slot = node.slots.front();
    const bool listed = !slot.devices.empty() && lists_devices(config.cluster, slot.role);
    std::string line = fmt::format("{} {}{}/{}", node.name, node.host,
                                   listed ? fmt::format(":{}", slot.devices.front()) : "", node.nodes_on_host);
    for (std::size_t i = 1; i < node.slots.size(); ++i) line += "+" + node.slots[i].role;
    lines.push_back(line);
  }
  return lines;
}

TEST_CASE_METHOD(ConfigFixture, "every cluster key sets its member, and is written as it is read") {
  Config config = accept(
      example,
      {"cluster.colocate=[reward, broadcaster]", "cluster.network.address=head", "cluster.network.encrypt=false",
       "cluster.program=~/bin/troupe", R"(cluster.env.ODD="a: ${b} '\n#")", "cluster.ssh_options=[-p, 2222]",
       "cluster.slurm_options=--time=5", "cluster.weight_dtype=bf16", "cluster.max_restarts=0",
       "cluster.join_timeout_seconds=60", "cluster.silence_timeout_seconds=0.5", "reward.workers=2",
       "cluster.weight_transport=collective", "cluster.collective_timeout_seconds=30", "cluster.device_memory_gb=40"});
  for (const Key& key : bind_keys(config)) {
    INFO(key.name);
    if (is_within(key.name, "cluster")) CHECK(config.places.contains(key.name));
  }
  for (const Config& read_back : {config, accept(render_config(config))}) {
    const ClusterConfig& cluster = read_back.cluster;
    CHECK(cluster.launcher == LauncherKind::ssh);
    CHECK(cluster.pools.at("sample").hosts == Texts{"n2", "n3"});
    CHECK(cluster.pools.at("value").devices == std::vector<std::int64_t>{4, 5});
    CHECK(cluster.place.at("critic") == "value");
    CHECK(cluster.colocate == std::vector<Texts>{{"reward", "broadcaster"}});
    CHECK(cluster.interface == "ib0");
    CHECK(cluster.address == "head");
    CHECK((cluster.ports.first == 29500 && cluster.ports.last == 29600));
    CHECK_FALSE(cluster.encrypt);
    CHECK(cluster.env == std::map<std::string, std::string>{{"NCCL_DEBUG", "WARN"}, {"ODD", "a: ${b} '\n#"}});
    CHECK(cluster.setup == "source ~/env.sh");
    CHECK(cluster.program == "~/bin/troupe");
    CHECK(cluster.ssh_options == Texts{"-p", "2222"});
    CHECK(cluster.slurm_options == Texts{"--time=5"});
    CHECK(cluster.bf16_weights);
    CHECK(cluster.weight_transport == WeightTransport::collective);
    CHECK(cluster.collective_timeout_seconds == 30);
    CHECK(cluster.device_memory_gb == 40);
    CHECK(cluster.max_restarts == 0);
    CHECK(cluster.join_timeout_seconds == 60);
    CHECK(cluster.silence_timeout_seconds == 0.5);
    CHECK(layout(read_back).size() == 11);
  }
  for (const std::string launcher : {"inline", "local", "slurm", "manual"}) {
    const std::string rendered = render_config(accept(minimal_config, {"cluster.launcher=" + launcher}));
    CHECK(render_config(accept(rendered)) == rendered);
    CHECK(joined(diagnostics.warnings()).empty());
  }
}

TEST_CASE_METHOD(ConfigFixture, "a cluster that cannot be is refused by name") {
  const std::vector<std::pair<Texts, std::string>> cases = {
      {{"cluster.launcher=inline"}, "critic.workers: several workers need a process each"},
      {{"cluster.launcher=inline", "reward.workers=2"}, "reward.workers: several workers"},
      {{"cluster.launcher=shh"}, "give inline, local, ssh, slurm or manual"},
      {{"cluster.place.policy=trian"}, "cluster.place.policy: there is no pool 'trian'"},
      {{"cluster.place.actor=train"}, "give policy, critic, teacher, generator, reward or broadcaster"},
      {{"cluster.pools.sample.hosts=2"}, "a count is for cluster.launcher: slurm"},
      {{"cluster.launcher=slurm"}, "cluster.pools.train.hosts: Slurm chooses the hosts"},
      {{"cluster.pools.sample.hosts=[-oProxyCommand=x]"}, "is not a host"},
      {{"cluster.pools.sample.hosts=n[1-4]"}, "list each"},
      {{"cluster.pools.sample.hosts=[a, a]"}, "lists a twice"},
      {{"cluster.pools.sample.gpus=[0]"}, "a pool has hosts and devices"},
      {{"cluster.pools.sample.devices=4"}, "as in [0, 1]"},
      {{"cluster.pools.sample.devices=[-1]"}, "a whole number from 0"},
      {{"cluster.pools=[a]"}, "is not a map"},
      {{"policy.workers=5"}, "policy.workers: 5 workers need a device each, and the pool 'train' has 4"},
      {{"cluster.colocate=[policy, critic]"}, "place them in one pool"},
      {{"cluster.colocate=[[policy, reward], [reward, critic]]"}, "lists reward twice"},
      {{"cluster.colocate=policy"}, "two roles or more"},
      {{"cluster.network.ports=100-104"}, "the controller and the nodes on its host need 6 ports"},
      {{"cluster.network.ports=100-105", "generator.workers=14"}, "the nodes on n2 need 7 ports"},
      {{"cluster.network.ports=9-1"}, "such as 29500-29600"},
      {{"cluster.network.ports=1-99999999999"}, "such as 29500-29600"},
      {{"cluster.env={A;B: c}"}, "is not the name of an environment variable"},
      {{"cluster.env={1A: c}"}, "is not the name of an environment variable"},
      {{R"(cluster.env.A="\0")"}, "holds a NUL"},
      {{"cluster.program=-x"}, "is not a program"}};
  for (const auto& [overrides, expected] : cases) CHECK_THAT(mistakes(example, overrides), ContainsSubstring(expected));
  accept(example, {"cluster.network.ports=100-105"});
  accept(minimal_config, {"critic.workers=2"});
}

TEST_CASE_METHOD(ConfigFixture, "cluster settings that are idle or unsafe draw a warning") {
  accept(example);
  CHECK(joined(diagnostics.warnings()).empty());
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"cluster.network.encrypt=false", "anyone who can reach"},
      {"cluster.pools.spare.hosts=n4", "cluster.pools.spare: has no effect"},
      {"cluster.launcher=local", "cluster.pools.train.hosts: has no effect"},
      {"cluster.launcher=manual", "cluster.setup: has no effect"},
      {"cluster.slurm_options=-N2", "cluster.slurm_options: has no effect"},
      {"algorithm.advantage=grpo", "cluster.place.critic: has no effect"},
      {"cluster.place=null", "ssh is not used"}};
  for (const auto& [setting, expected] : cases) {
    accept(example, {setting});
    CHECK_THAT(joined(diagnostics.warnings()), ContainsSubstring(expected));
  }
  accept(minimal_config, {"cluster.max_restarts=1"});
  CHECK_THAT(joined(diagnostics.warnings()), ContainsSubstring("cluster.launcher is inline"));
  accept(minimal_config, {"cluster={launcher: local, network.encrypt: false}"});
  CHECK(joined(diagnostics.warnings()).empty());
}

TEST_CASE_METHOD(ConfigFixture, "workers are spread over their pools") {
  CHECK(layout(accept(example)) == Texts{"policy-0 n1:0/6", "policy-1 n1:1/6", "policy-2 n1:2/6", "policy-3 n1:3/6",
                                         "critic-0 n1:4/6", "critic-1 n1:5/6", "generator-0 n2/2", "generator-1 n2/2",
                                         "generator-2 n3/1", "reward-0 /1", "broadcaster-0 /1"});
  CHECK(layout(accept(minimal_config, {"cluster.launcher=local"})) ==
        Texts{"policy-0 /2", "generator-0 /2", "reward-0 /2", "broadcaster-0 /2"});

  // Free devices are taken before any is shared.
  CHECK(layout(accept(minimal_config, {"cluster={launcher: ssh, pools.all: {hosts: [a, b], devices: [0, 1]}}",
                                       "cluster.place={policy: all, generator: all, reward: all}", "policy.workers=2",
                                       "generator.workers=3"})) ==
        Texts{"policy-0 a:0/3", "policy-1 b:0/2", "generator-0 a:0/3", "generator-1 a:1/3", "generator-2 b:1/2",
              "reward-0 b/2", "broadcaster-0 /1"});

  CHECK(layout(accept(example, {"cluster.place.critic=null", "cluster.colocate=[broadcaster, critic, policy]",
                                "generator.workers=1"})) ==
        Texts{"policy-0 n1:0/4+critic+broadcaster", "policy-1 n1:1/4+critic", "policy-2 n1:2/4", "policy-3 n1:3/4",
              "generator-0 n2/1", "reward-0 /1"});

  const Config slurm = accept(minimal_config, {"cluster={launcher: slurm, pools: {a: {hosts: 2}, b: {hosts: 1}}}",
                                               "cluster.place={policy: b, generator: a}", "generator.workers=2"});
  CHECK(layout(slurm) ==
        Texts{"policy-0 #0/1", "generator-0 #1/1", "generator-1 #2/1", "reward-0 #0/1", "broadcaster-0 #0/1"});
  CHECK(layout(accept(render_config(slurm))) == layout(slurm));
  CHECK(slurm_host_count(slurm) == 3);
}

TEST_CASE_METHOD(ConfigFixture, "ports stay on loopback unless the config says otherwise") {
  const Network local =
      controller_network(accept(example, {"cluster.launcher=local", "cluster.network.interface=null"}).cluster);
  CHECK(local.address == "127.0.0.1");
  CHECK(local.ports.last == 29600);
  CHECK(local.keys);
  CHECK_FALSE(controller_network({.encrypt = false}).keys);
  CHECK(controller_network({.address = "127.0.0.7"}).address == "127.0.0.7");
  CHECK(controller_network({.interface = "lo"}).address == "127.0.0.1");
  CHECK_THROWS_WITH(controller_network({.interface = "no-such"}), ContainsSubstring("give one of: lo"));
  CHECK_THROWS_WITH(controller_network({.address = "0.0.0.0"}), ContainsSubstring("not an address of this host"));
  CHECK(node_address({}, "127.0.0.1") == "127.0.0.1");
}

/// SmolLM2-135M's shape on the workloads of docs/performance.md.
struct MemoryFixture : ConfigFixture {
  RunPlan plan(Texts overrides) {
    write_file(folder / "rows.jsonl", R"({"prompt": "6+1=", "label": 7})");
    write_file(folder / "run.yaml",
               minimal_config + "rollout: {prompts_per_step: 4, max_new_tokens: 128, max_staleness: 0}\n");
    overrides.insert(overrides.end(), {"data.chat_template=false", "run.device=cpu"});
    diagnostics = {};
    RunPlan planned = plan_run(folder / "run.yaml", overrides, Purpose::train, diagnostics);
    REQUIRE(joined(diagnostics.mistakes()).empty());
    OpenModel& model = planned.policy;
    model.source.files["config.json"] = R"({"model_type": "llama", "architectures": ["LlamaForCausalLM"],
        "hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30, "num_attention_heads": 9,
        "num_key_value_heads": 3, "vocab_size": 49152, "max_position_embeddings": 8192, "tie_word_embeddings": true})";
    model.summary = inspect_model(model.source);
    if (planned.critic) planned.critic = model;
    return planned;
  }
};

TEST_CASE_METHOD(MemoryFixture, "the memory estimate is near the peaks that were measured") {
  const std::vector<std::pair<Texts, double>> measured = {
      {{}, 3.66},
      {{"policy.recompute_activations=true"}, 2.93},
      {{"algorithm.advantage=gae"}, 7.1},
      {{"rollout.prompts_per_step=1", "rollout.max_new_tokens=2048"}, 4.7}};
  for (const auto& [overrides, gigabytes] : measured) {
    const MemoryEstimate memory = estimate_run(plan(overrides)).processes.at(0).memory;
    // Those runs wrote no checkpoint.
    const double ratio = static_cast<double>(memory.peak() - memory.copies) / 1e9 / gigabytes;
    CAPTURE(overrides, ratio);
    CHECK((ratio > 0.85 && ratio < 1.15));
  }
}

TEST_CASE_METHOD(MemoryFixture, "workers that cannot fit this machine are refused, unless they go elsewhere") {
  RunPlan local = plan({"cluster.launcher=local"});
  local.config.policy.workers = 20000;
  check_placement(local, diagnostics);
  CHECK_THAT(joined(diagnostics.mistakes()), ContainsSubstring("place them on other hosts"));

  const RunPlan remote = plan({"policy.workers=20000", "cluster={launcher: ssh, pools.far.hosts: n1}",
                               "cluster.place={policy: far, generator: far}"});
  check_placement(remote, diagnostics);
  CHECK(joined(diagnostics.mistakes()).empty());
  CHECK_THAT(describe_placement(plan({"cluster={launcher: ssh, pools.far.hosts: n1, place.policy: far}"})),
             ContainsSubstring("policy-0") && ContainsSubstring("memory on n1: about "));
}

}  // namespace
}  // namespace troupe::testing
