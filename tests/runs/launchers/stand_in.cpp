#include "tests/runs/launchers/stand_in.h"

#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <fstream>
#include <thread>

#include "engines/support/files.h"

namespace troupe::testing {
namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;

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

std::string first_line(const fs::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

bool any_process_shows(const std::string& secret) {
  for (const fs::path& process : fs::directory_iterator("/proc")) {
    for (const char* part : {"cmdline", "environ"}) {
      std::ifstream file(process / part);
      for (std::string line; std::getline(file, line);) {
        if (line.find(secret) != std::string::npos) return true;
      }
    }
  }
  return false;
}

void await_death(const std::vector<pid_t>& pids) {
  for (const pid_t pid : pids) eventually([&] { return process_state(pid) == 0; });
}

}  // namespace

char process_state(pid_t pid) {
  const std::string status = first_line(fmt::format("/proc/{}/stat", pid));
  const char state = status.empty() ? 'Z' : status.at(status.rfind(')') + 2);
  return state == 'Z' || state == 'X' ? '\0' : state;
}

void eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) FAIL("it never happened");
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

StandIn::StandIn() {
  const fs::path program = folder / awkward_text;
  write_file(program, script);
  fs::permissions(program, fs::perms::owner_all);
  settings = {.cluster = {.launcher = LauncherKind::local, .env = {{"REPORTS", folder.path()}}, .program = program},
              .controller = "127.0.0.1:1",
              .keys = RunKeys::generate(),
              .logs = folder / "logs"};
}

void StandIn::start(const std::string& name, const std::string& host, std::int64_t launch) {
  if (!launcher) launcher = make_launcher(settings);
  launcher->start({.name = name, .host = host}, launch);
}

std::string StandIn::report(const std::string& name, const std::string& what, std::int64_t launch) {
  const fs::path reports = folder / fmt::format("{}.{}", name, launch);
  eventually([&] {
    if (launcher) {
      for (const NodeExit& exit : launcher->take_exits()) FAIL(exit.name << " " << exit.cause);
    }
    return fs::exists(reports / "pid");
  });
  return read_file(reports / what);
}

NodeExit StandIn::next_exit() {
  eventually([&] { return !(exits = launcher->take_exits()).empty(); });
  REQUIRE(exits.size() == 1);
  return exits.front();
}

void StandIn::check_text_stays_text(const std::string& host) {
  launcher.reset();
  write_file(folder / "env.sh", "export FROM_SETUP=set\n");
  settings.cluster.env["VALUE"] = awkward_text;
  settings.cluster.setup = "set -x\ncat # It must not get the keys.\nsource \"$REPORTS/env.sh\"";
  start("text", host, 7);
  CHECK(report("text", "arguments", 7) == "node --controller 127.0.0.1:1 --name text --launch 7 --keys -\n");
  CHECK(report("text", "value", 7) == awkward_text + "set");
  CHECK(report("text", "keys", 7) == settings.keys->line());
  CHECK(report("text", "descriptors", 7) == "0\n1\n2\n3\n");  // The last is the listing's own.
  CHECK(::getpgid(pid("text", 7)) != ::getpgrp());
  CHECK_FALSE(any_process_shows(settings.keys->curve_secret));
  CHECK_THAT(read_file(settings.logs / "text.log"),
             ContainsSubstring("FROM_SETUP") && !ContainsSubstring(settings.keys->curve_secret));
  launcher.reset();
  settings.cluster.setup.clear();
}

void StandIn::check_exits_are_explained(const std::string& host) {
  start("failing", host);
  const NodeExit failure = next_exit();
  CHECK(failure.name == "failing");
  CHECK_THAT(failure.cause, Catch::Matchers::StartsWith("exited with status 3: no room\n    for the model"));
  CHECK_THAT(read_file(settings.logs / "failing.log"), ContainsSubstring("loading\nerror: no room"));

  start("victim", host);
  const pid_t child = std::stoi(report("victim", "child"));
  ::kill(pid("victim"), SIGKILL);
  CHECK_THAT(next_exit().cause, ContainsSubstring("was killed by SIGKILL"));
  await_death({child});

  const ClusterConfig working = settings.cluster;
  launcher.reset();
  settings.cluster.setup = "echo no such module; false";
  start("unready", host);
  CHECK_THAT(next_exit().cause, ContainsSubstring("no such module") && ContainsSubstring("cluster.setup failed"));

  launcher.reset();
  settings.cluster = working;
  settings.cluster.program = "/no/such/troupe";
  start("absent", host);
  CHECK_THAT(next_exit().cause, ContainsSubstring("cluster.program") && ContainsSubstring("/no/such/troupe"));
  launcher.reset();
  settings.cluster = working;
}

void StandIn::check_nothing_is_left(const std::string& host) {
  const auto freeze = [&](const std::string& name, std::int64_t launch) {
    const std::vector<pid_t> pids = {pid(name, launch), std::stoi(report(name, "child", launch))};
    ::kill(pids.front(), SIGSTOP);
    eventually([&] { return process_state(pids.front()) == 'T'; });
    return pids;
  };

  // The thread that starts a node may end before it.
  std::thread([&] { start("frozen", host); }).join();
  const auto first = freeze("frozen", 1);
  start("frozen", host, 2);
  await_death(first);
  const auto second = freeze("frozen", 2);
  launcher->kill("frozen");
  await_death(second);
  start("frozen", host, 3);
  const auto third = freeze("frozen", 3);
  launcher.reset();
  await_death(third);

  const pid_t controller = ::fork();
  if (controller == 0) {
    try {
      start("orphan", host);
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

}  // namespace troupe::testing
