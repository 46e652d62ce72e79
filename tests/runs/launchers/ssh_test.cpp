#include "tests/runs/launchers/multi_host_run.h"

namespace troupe::testing {
namespace {

struct SshRun : MultiHostRun {
  explicit SshRun(const std::string& sshd_options = "") {
    config["cluster"].update({{"launcher", "ssh"},
                              {"ssh_options", hosts.start_sshd(sshd_options)},
                              {"pools", {{"one", {{"hosts", {"n1"}}}}, {"two", {{"hosts", {"root@n2"}}}}}},
                              {"place", {{"policy", "one"}, {"generator", "two"}, {"reward", "two"}}}});
  }

  std::string launch_failure() {
    start();
    const Result result = finish();
    REQUIRE(result.status == 1);
    wait_until_nothing_is_left();
    return result.err;
  }
};

TEST_CASE_METHOD(SshRun, "ssh: hosts that share no files train together") {
  use_own_files();
  std::filesystem::copy(folder / "first/model", folder / "reference");
  config["algorithm"]["kl"] = {{"coef", 0.1}, {"model", "./reference"}};
  config["policy"]["workers"] = 2;
  config["generator"]["workers"] = 2;
  config["rollout"]["max_staleness"] = 0;
  config["cluster"]["pools"]["one"]["hosts"] = {"n1", "n2"};
  config["cluster"]["network"] = {{"interface", "eth0"}, {"ports", "29500-29510"}};
  start();
  REQUIRE(finish().status == 0);
  wait_until_nothing_is_left();
  CHECK(steps_done() == 5);
  check_steps_in_order();
  for (const Json& metrics : rows("run/metrics.jsonl")) {
    CHECK(metrics["offpolicy/logprob_gap"] < 1e-4);
    CHECK(metrics["reward/mean"] == 0.375);
  }
  CHECK_THAT(log("reward-0"), ContainsSubstring(" on n2") && ContainsSubstring("scores.json"));
  CHECK_THAT(log("policy-0"), ContainsSubstring(" on n1") && ContainsSubstring("model.safetensors"));
  CHECK_THAT(log("policy-1"), ContainsSubstring(" on n2") && ContainsSubstring("policy 1 is ready"));
  CHECK_THAT(log(), ContainsSubstring("listens on 192.0.2.1:2950"));
}

TEST_CASE_METHOD(SshRun, "ssh: text stays text, and frozen nodes die with a killed controller") {
  check_text_and_sudden_death("n2");
}

TEST_CASE_METHOD(SshRun, "ssh: a run survives a cut link to a generator's host, then to a trainer's") {
  config["run"]["steps"] = 1'000'000;
  config["checkpoint"]["every"] = 5;
  config["cluster"].update({{"silence_timeout_seconds", 3}, {"max_restarts", 20}});
  config["cluster"]["place"].erase("reward");
  start();
  wait_for_more_steps(7);
  for (const std::string node : {"generator-0", "policy-0"}) {
    const std::string host = node == "policy-0" ? "n1" : "n2";
    INFO(node);
    hosts.cut(host);
    wait_for([&] { return log().find("lost " + node) != std::string::npos && nodes(host).empty(); });
    const std::size_t logged = log().size();
    hosts.restore(host);
    wait_for([&] { return log().find(" is ready", logged) != std::string::npos; });
    wait_for_more_steps(7);
    CHECK(nodes(host).size() == 1);
  }
  on_head({"control", "run", "stop"});
  REQUIRE(finish().status == 0);
  check_steps_in_order();
  wait_until_nothing_is_left();
}

TEST_CASE_METHOD(SshRun, "ssh: an unreachable host ends the launch, with ssh's error") {
  hosts.cut("n2");
  CHECK_THAT(launch_failure(),
             ContainsSubstring("could not start: ssh failed") && ContainsSubstring("connect to host n2"));
}

TEST_CASE_METHOD(SshRun, "ssh: a node that fails at start-up ends the launch, with its own error") {
  config["cluster"]["network"]["interface"] = "eth0";
  hosts.run("n1", "ip link set eth0 down && ip link set eth0 name ib0 up");
  CHECK_THAT(launch_failure(), ContainsSubstring("policy-0 could not start") &&
                                   ContainsSubstring("no IPv4 address on 'eth0'; give one of: lo, ib0"));
}

struct BusyPorts : SshRun {
  BusyPorts() : SshRun("-p 2000 -p 2001 -p 2002 -p 2003 -p 2004") {}
};

TEST_CASE_METHOD(BusyPorts, "ssh: a node with no free port ends the launch, and names the ports") {
  config["cluster"]["network"]["ports"] = "2000-2004";
  CHECK_THAT(launch_failure(), ContainsSubstring("could not start") && ContainsSubstring("2000"));
}

}  // namespace
}  // namespace troupe::testing
