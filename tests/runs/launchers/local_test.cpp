#include <fcntl.h>
#include <fmt/format.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "engines/support/descriptor.h"
#include "engines/support/memory.h"
#include "pipelines/launch/launchers.h"
#include "tests/runs/launchers/processes.h"

namespace troupe::testing {
namespace {

namespace fs = std::filesystem;

constexpr const char* script = R"(#!/bin/sh
case $5 in failing) echo "loading"; printf 'error: no room\n  for the model\n' >&2; exit 3 ;; esac
mkdir "$REPORTS/$5.$7" && cd "$REPORTS/$5.$7" || exit
echo "$@" >arguments
cat >keys
printf %s "$VALUE$FROM_SETUP" >value
ls /proc/self/fd >descriptors
sleep 300 &
echo $! >child
echo $$ >pid.part && mv pid.part pid
exec sleep 300
)";

void await_death(const std::vector<pid_t>& pids) {
  for (const pid_t pid : pids) wait_until([&] { return process_state(pid) == 0; });
}

/// A launcher whose program is a script. A node of it reports how it was started, starts a child, and sleeps.
struct StandIn {
  TempFolder folder;
  LaunchSettings settings;
  std::unique_ptr<Launcher> launcher;

  StandIn() {
    const fs::path program = folder / awkward_text;
    write_file(program, script);
    fs::permissions(program, fs::perms::owner_all);
    settings = {.cluster = {.launcher = LauncherKind::local, .env = {{"REPORTS", folder.path()}}, .program = program},
                .controller = "127.0.0.1:1",
                .keys = RunKeys::generate(),
                .logs = folder / "logs"};
  }

  void start(const std::string& name, std::int64_t launch = 1) {
    if (!launcher) launcher = make_launcher(settings);
    launcher->start({.name = name}, launch);
  }

  std::string report(const std::string& name, const std::string& what, std::int64_t launch = 1) {
    const fs::path reports = folder / fmt::format("{}.{}", name, launch);
    wait_until([&] {
      if (launcher) {
        for (const NodeExit& exit : launcher->take_exits()) FAIL(exit.name << " " << exit.cause);
      }
      return fs::exists(reports / "pid");
    });
    return read_file(reports / what);
  }

  pid_t pid(const std::string& name, std::int64_t launch = 1) { return std::stoi(report(name, "pid", launch)); }

  NodeExit next_exit() {
    std::vector<NodeExit> exits;
    wait_until([&] { return !(exits = launcher->take_exits()).empty(); });
    REQUIRE(exits.size() == 1);
    return exits.front();
  }
};

TEST_CASE_METHOD(StandIn, "a local node gets its text as text, and its keys on standard input alone") {
  const Descriptor inheritable(::open("/dev/null", O_RDONLY), "open");
  write_file(folder / "env.sh", "export FROM_SETUP=set\n");
  settings.cluster.env["VALUE"] = awkward_text;
  settings.cluster.setup = "set -x\ncat # It must not get the keys.\nsource \"$REPORTS/env.sh\"";
  start("text", 7);
  CHECK(report("text", "arguments", 7) == "node --controller 127.0.0.1:1 --name text --launch 7 --keys -\n");
  CHECK(report("text", "value", 7) == awkward_text + "set");
  CHECK(report("text", "keys", 7) == settings.keys->line());
  CHECK(report("text", "descriptors", 7) == "0\n1\n2\n3\n");  // The last is the listing's own.
  CHECK(::getpgid(pid("text", 7)) != ::getpgrp());
  for (const pid_t process : {pid("text", 7), ::getpgid(pid("text", 7))}) {
    CHECK_FALSE(shows(process, settings.keys->curve_secret));
  }
  CHECK_THAT(read_file(settings.logs / "text.log"),
             ContainsSubstring("FROM_SETUP") && !ContainsSubstring(settings.keys->curve_secret));
}

TEST_CASE_METHOD(StandIn, "what cluster.setup holds, reads and prints is in no process list, and is logged as text") {
  write_file(folder / "host.sh", "export ON_HOST=made-up-on-host\n");
  settings.cluster.setup = R"(set -x; source "$REPORTS/host.sh"; : made-up-in-setup; set +x
printf '\033]0;title\a\n'; echo "$ON_HOST"; cat /proc/$BASHPID/cmdline /proc/$$/cmdline /proc/$PPID/cmdline >"$REPORTS/seen"; false)";
  start("telling");
  const std::string cause = next_exit().cause;
  CHECK_THAT(read_file(folder / "seen"), ContainsSubstring("bash") && !ContainsSubstring("made-up-in-setup"));
  for (const std::string& text : {cause, read_file(settings.logs / "telling.log")}) {
    CHECK_THAT(text, ContainsSubstring("\\u001b]0;title\\u0007") && ContainsSubstring("***") &&
                         !ContainsSubstring("made-up-on-host"));
  }
}

TEST_CASE_METHOD(StandIn, "a local node's exit is reported with its last output") {
  start("failing");
  const NodeExit failure = next_exit();
  CHECK(failure.name == "failing");
  CHECK_THAT(failure.cause, Catch::Matchers::StartsWith("exited with status 3: no room\n    for the model"));
  CHECK_THAT(read_file(settings.logs / "failing.log"), ContainsSubstring("loading\nerror: no room"));

  start("victim");
  const pid_t child = std::stoi(report("victim", "child"));
  ::kill(pid("victim"), SIGKILL);
  CHECK_THAT(next_exit().cause, ContainsSubstring("was killed by SIGKILL"));
  await_death({child});

  const ClusterConfig working = settings.cluster;
  launcher.reset();
  settings.cluster.setup = "echo no such module; false";
  start("unready");
  CHECK_THAT(next_exit().cause, ContainsSubstring("no such module") && ContainsSubstring("cluster.setup failed"));

  launcher.reset();
  settings.cluster = working;
  settings.cluster.program = "/no/such/troupe";
  start("absent");
  CHECK_THAT(next_exit().cause, ContainsSubstring("cluster.program") && ContainsSubstring("/no/such/troupe"));
}

TEST_CASE_METHOD(StandIn, "no local node outlives its launcher") {
  const auto freeze = [&](const std::string& name, std::int64_t launch) {
    const std::vector<pid_t> pids = {pid(name, launch), std::stoi(report(name, "child", launch))};
    ::kill(pids.front(), SIGSTOP);
    wait_until([&] { return process_state(pids.front()) == 'T'; });
    return pids;
  };

  // The thread that starts a node may end before it.
  std::thread([&] { start("frozen"); }).join();
  const auto first = freeze("frozen", 1);
  start("frozen", 2);
  await_death(first);
  const auto second = freeze("frozen", 2);
  launcher->kill("frozen");
  await_death(second);
  start("frozen", 3);
  const auto third = freeze("frozen", 3);
  launcher.reset();
  await_death(third);

  const pid_t controller = ::fork();
  if (controller == 0) {
    try {
      start("orphan");
      ::sleep(120);
    } catch (...) {
      ::_exit(1);
    }
    ::_exit(0);
  }
  const auto orphan = freeze("orphan", 1);
  ::kill(controller, SIGKILL);
  ::waitpid(controller, nullptr, 0);
  await_death(orphan);
}

TEST_CASE_METHOD(ProgramFixture, "check shows the placement, and train too refuses one that cannot fit") {
  const std::string config = source_dir() / "configs/cluster.yaml";
  CHECK_THAT(succeed({"check", config, "run.dir=run"}).out,
             ContainsSubstring("generator-1") && ContainsSubstring("memory on this host: about "));

  // Each holds 1.2 MB, so this leaves room for much swap.
  const std::string workers =
      fmt::format("policy.workers={}", std::min<std::int64_t>(available_memory_bytes() / 400'000, 1 << 20));
  for (const char* command : {"check", "train"}) {
    const Result result = troupe(
        {command, config, "run.dir=run", "cluster.place.policy=sample", "cluster.pools.sample.devices=[]", workers});
    CHECK(result.status == 2);
    CHECK_THAT(result.err, ContainsSubstring("place them on other hosts"));
  }
  CHECK_FALSE(fs::exists(folder / "run"));
}

}  // namespace
}  // namespace troupe::testing
