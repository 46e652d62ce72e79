#include <catch2/generators/catch_generators.hpp>

#include "tests/runs/launchers/multi_host_run.h"

namespace troupe::testing {
namespace {

constexpr const char* slurm_conf = R"(ClusterName=test
SlurmctldHost=head
SlurmUser=root
StateSaveLocation=/run/state
SlurmdSpoolDir=/run/spool
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
MessageTimeout=60
KillWait=300
GresTypes=gpu
DefMemPerCPU=100
NodeName=n1 CPUs=1 RealMemory=4000 Gres=gpu:made_up:3
NodeName=n2 CPUs=1 RealMemory=3000 Gres=gpu:made_up:1
PartitionName=all Nodes=ALL Default=YES State=UP
)";

/// head is the login node. It shares its files with n1, where a batch job's script runs, but not with n2.
struct SlurmRun : MultiHostRun {
  SlurmRun() : MultiHostRun("n1") {
    hosts.require_programs("munged slurmctld slurmd sbatch", "slurm-wlm and munge");
    write_file(hosts.shared / "slurm.conf", slurm_conf);
    // Slurm takes any device file for a GPU.
    write_file(hosts.shared / "gres.conf",
               "NodeName=n1 Name=gpu Type=made_up File=/dev/null\nNodeName=n1 Name=gpu Type=made_up File=/dev/zero\n"
               "NodeName=n1 Name=gpu Type=made_up File=/dev/full\nNodeName=n2 Name=gpu Type=made_up File=/dev/null\n");
    // No cgroup is used, but the plugin for version 2 would ask systemd for one.
    write_file(hosts.shared / "cgroup.conf", "CgroupPlugin=cgroup/v1\n");
    const std::string key = shell_word(hosts.shared / "munge.key");
    hosts.run("head", "mungekey --create --keyfile " + key);
    for (const std::string& host : Hosts::names) {
      hosts.start_daemon(host, "munged", "munged --foreground --force --seed-file /run/seed --key-file " + key);
      wait_until([&] { return !hosts.run(host, "munge --no-input || true").empty(); });
    }
    hosts.start_daemon("head", "slurmctld", "slurmctld -D");
    wait_until([&] { return !hosts.run("head", "ss -Hlt sport = 6817").empty(); });
    for (const char* host : {"n1", "n2"}) hosts.start_daemon(host, "slurmd", "slurmd -D");
    wait_until([&] { return hosts.run("head", "sinfo --noheader --format='%D %T'") == "2 idle"; });
    config["cluster"]["launcher"] = "slurm";
  }

  void use_two_hosts() {
    config["cluster"]["pools"] = {{"train", {{"hosts", 1}}}, {"sample", {{"hosts", 1}}}};
    config["cluster"]["place"] = {{"policy", "train"}, {"generator", "sample"}, {"reward", "sample"}};
  }

  /// Returns the job's id.
  std::string submit() {
    start();
    const Result result = finish();
    REQUIRE(result.status == 0);
    REQUIRE(result.out == std::to_string(std::stoi(result.out)) + "\n");
    return result.out.substr(0, result.out.size() - 1);
  }

  /// Returns what Slurm says of the job once it is over.
  std::string await_job(const std::string& job) const {
    wait_for([&] { return hosts.run("head", "squeue --noheader").empty(); });
    UNSCOPED_INFO(log("slurm"));
    return hosts.run("head", "scontrol show job " + job);
  }
};

TEST_CASE_METHOD(SlurmRun, "slurm: inside an allocation, the nodes are its steps") {
  start("salloc --nodes=1");
  REQUIRE(finish().status == 0);
  CHECK(steps_done() == 5);
  check_steps_in_order();
  CHECK_THAT(log("policy-0"), ContainsSubstring(" on n1"));
  wait_until_nothing_is_left();

  use_two_hosts();
  config["run"]["dir"] = "wider";
  start("salloc --nodes=1");
  CHECK_THAT(finish().err, ContainsSubstring("take 2 hosts, and this Slurm allocation has 1"));
}

TEST_CASE_METHOD(SlurmRun, "slurm: each step has its own host's GPUs, and a submitted job all the memory") {
  use_two_hosts();
  config["run"]["steps"] = 1;
  config["run"]["device"] = "cpu";
  config["cluster"]["setup"] = R"(echo "GPUs: $CUDA_VISIBLE_DEVICES.")";
  const auto check_gpus = [&] {
    CHECK_THAT(log("policy-0"), ContainsSubstring("GPUs: 0,1,2."));
    CHECK_THAT(log("generator-0"), ContainsSubstring("GPUs: 0."));
  };
  start("salloc --nodes=2 --gpus=4 --mem-per-gpu=500");
  REQUIRE(finish().status == 0);
  check_gpus();

  config["run"]["dir"] = "whole";
  CHECK_THAT(await_job(submit()), ContainsSubstring("JobState=COMPLETED") && ContainsSubstring("mem=7000M"));
  check_gpus();
}

TEST_CASE_METHOD(SlurmRun, "slurm: text stays text, and frozen nodes die with a killed controller") {
  use_two_hosts();
  // The allocation outlasts the controller, so that it is not Slurm that cleans up.
  check_text_and_sudden_death("n2", R"(salloc --nodes=2 sh -c '"$@"; sleep 600' sh)");
}

TEST_CASE_METHOD(SlurmRun, "slurm: a job on one host is submitted, and keeps to loopback") {
  config["run"]["dir"] = "it's 100%j $(done)";
  config["cluster"]["slurm_options"] = {"--partition=none"};
  start();
  const Result refused = finish();
  CHECK(refused.status == 1);
  CHECK_THAT(refused.err, ContainsSubstring("invalid partition"));

  config["cluster"]["slurm_options"] = {"--comment=a b $(c)"};
  CHECK_THAT(await_job(submit()), ContainsSubstring("JobState=COMPLETED") && ContainsSubstring("Comment=a b $(c)"));
  CHECK(steps_done() == 5);
  check_steps_in_order();
  CHECK_THAT(log("slurm"), ContainsSubstring("listens on 127.0.0.1:"));
  wait_until_nothing_is_left();
}

TEST_CASE_METHOD(SlurmRun, "slurm: a submitted job spans hosts, and saves when its time is nearly up") {
  use_own_files();
  use_two_hosts();
  config["run"].update({{"dir", awkward_text}, {"steps", 1'000'000}});
  const std::string job = submit();
  wait_for_more_steps(2);
  CHECK(nodes("n2").size() == 2);
  check_keys_are_private();
  hosts.run("head", "scancel --batch --signal=TERM " + job);
  CHECK_THAT(await_job(job), ContainsSubstring("ExitCode=75:0"));
  CHECK_THAT(log("slurm"), ContainsSubstring("--resume goes on from"));
  wait_until_nothing_is_left();
}

TEST_CASE_METHOD(SlurmRun, "slurm: a job that is cancelled or requeued saves its last step") {
  use_two_hosts();
  config["run"]["steps"] = 1'000'000;
  config["checkpoint"]["every"] = 0;
  const std::string job = submit();
  wait_for_more_steps(2);
  if (const bool requeued_first = GENERATE(false, true); requeued_first) {
    hosts.run("head", "scontrol requeuehold " + job);
    wait_until_nothing_is_left();
  }
  hosts.run("head", "scancel " + job);
  CHECK_THAT(await_job(job), ContainsSubstring("JobState=CANCELLED"));
  CHECK(std::filesystem::exists(run_file(fmt::format("checkpoints/step-{:06}/manifest.json", steps_done()))));
  wait_until_nothing_is_left();
}

}  // namespace
}  // namespace troupe::testing
