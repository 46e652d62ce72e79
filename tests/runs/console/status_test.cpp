#include <csignal>
#include <random>
#include <set>
#include <thread>

#include "engines/network/secure_sockets.h"
#include "messages/codec.h"
#include "messages/monitoring.h"
#include "pipelines/monitor/monitor_client.h"
#include "tests/runs/console/watched_run.h"

namespace troupe::testing {
namespace {

namespace fs = std::filesystem;

TEST_CASE_METHOD(WatchedRun, "status tells a live run from a frozen one and a killed one") {
  start();
  const Json live = status();
  CHECK(live["state"] == "running");
  CHECK(live["step"] > 0);
  std::set<std::string> roles;
  for (const Json& worker : live["workers"]) {
    roles.insert(worker["role"].get<std::string>());
    CHECK((worker["rank"] == 0 && worker["pid"] > 0 && worker["host"].is_string() && worker["state"] == "running"));
  }
  CHECK(roles == std::set<std::string>{"broadcaster", "controller", "generator", "policy", "reward"});
  CHECK_THAT(succeed({"status", "run"}).out, ContainsSubstring("running, step ") && ContainsSubstring("QUEUE"));

  run->signal(SIGSTOP);
  const Json frozen = status();
  CHECK(frozen["state"] == "unresponsive");
  CHECK_THAT(frozen["stall"].get<std::string>(), ContainsSubstring("is not answering"));

  run->signal(SIGKILL);
  run->finish();
  const Json killed = status();
  CHECK(killed["state"] == "killed");
  CHECK(killed["step"] > 0);
  for (const Json& worker : killed["workers"]) CHECK(worker["state"] != "running");
  const Result refused = troupe({"control", "run", "pause"});
  CHECK(refused.status == 1);
  CHECK_THAT(refused.err, ContainsSubstring("killed"));
}

TEST_CASE_METHOD(WatchedRun, "a finished run is reported from its folder, and mistakes are named") {
  succeed(tiny({"run.steps=3"}));
  const Json done = status();
  CHECK((done["state"] == "done" && done["step"] == 3 && done["steps"] == 3));
  CHECK(done["workers"][0]["state"] == "exited");
  CHECK_FALSE(fs::exists(folder / "run/monitor.json"));

  const auto refuses = [&](const Texts& arguments, const std::string& reason) {
    const Result result = troupe(arguments);
    CHECK(result.status == 2);
    CHECK_THAT(result.err, ContainsSubstring(reason));
  };
  refuses({"status", "missing"}, "no such folder");
  refuses({"status", "run/logs"}, "is not a run's folder");
  refuses({"status", "run", "--keys", "run/config.yaml"}, "not a run's keys");
  refuses({"control", "run", "lr", "fast"}, "give a number");
  refuses({"control", "run", "halt"}, "unknown command");
  write_file(folder / "run/status.json", "{\"state\": 1");
  refuses({"status", "run"}, "status.json: is damaged");
  write_file(folder / "run/status.json", R"({"format": 2})");
  refuses({"status", "run"}, "status.json: was written by a later release");
  fs::remove(folder / "run/status.json");
  CHECK(status()["state"] == "unknown");
}

TEST_CASE_METHOD(WatchedRun, "an address needs the run's keys, and bad or stuck clients do not disturb the run") {
  start();
  const std::string address = status()["address"];
  write_file(folder / "other.json", RunKeys::generate().line());
  Process keyless(folder.path(), {"status", address});
  Process mistaken(folder.path(), {"control", address, "stop", "--keys", "other.json"});

  SecureSockets sockets({.keys = RunKeys::parse(read_file(folder / "run/keys.json"))});
  zmq::socket_t asker = sockets.connect(zmq::socket_type::req, address, -1);
  asker.set(zmq::sockopt::rcvtimeo, 60'000);
  const auto failure_of = [&](const std::string& request) {
    zmq::message_t failure;
    zmq::message_t body;
    asker.send(zmq::buffer(request), zmq::send_flags::none);
    REQUIRE((asker.recv(failure) && asker.recv(body)));
    return failure.to_string();
  };
  std::mt19937 random(1);
  for (std::size_t size = 0; size < 50; ++size) {
    std::string garbage(size, ' ');
    for (char& byte : garbage) byte = static_cast<char>(random());
    CHECK_FALSE(failure_of(garbage).empty());
  }
  zmq::socket_t deaf = sockets.connect(zmq::socket_type::dealer, address, -1);
  const std::string question = encode_message(Question{.topic = Topic::samples});
  for (int i = 0; i < 200; ++i) {
    if (i % 10 != 0) deaf.send(zmq::message_t(), zmq::send_flags::sndmore);
    deaf.send(zmq::buffer(question), zmq::send_flags::none);
  }
  CHECK(failure_of(encode_message(Question{.topic = Topic::pulse})).empty());

  const auto step = [&] {
    return Json::parse(succeed({"status", address, "--json", "--keys", "run/keys.json"}).out)["step"];
  };
  const Json before = step();
  wait_until([&] { return step() > before; });
  CHECK_THAT(keyless.finish().err, ContainsSubstring("no answer") && ContainsSubstring("--keys"));
  CHECK(mistaken.finish().status == 1);
  CHECK(status()["state"] == "running");
  CHECK_FALSE(fs::exists(folder / "run/orders.jsonl"));
}

TEST_CASE_METHOD(WatchedRun, "clients that come and go, or never read, leave the run alone") {
  start();
  const std::string address = status()["address"];
  const RunKeys keys = RunKeys::parse(read_file(folder / "run/keys.json"));
  const std::unique_ptr<MonitorClient> asleep = connect_to_monitor(address, keys);
  const std::int64_t first = asleep->pulse().status.step;
  for (int visit = 0; visit < 40; ++visit) {
    REQUIRE(connect_to_monitor(address, keys)->pulse().status.state == "running");
    std::this_thread::sleep_for(std::chrono::milliseconds(visit * 3));
  }
  wait_until([&] { return asleep->pulse().status.step > first; });
}

TEST_CASE_METHOD(WatchedRun, "control steers a run, and each command is recorded", "[commands]") {
  start({"eval.every=0"});
  succeed({"control", "run", "pause"});
  wait_for_state("paused");
  const Json paused_at = status()["step"];
  succeed({"control", "run", "lr", "2e-5"});
  succeed({"control", "run", "evaluate"});
  succeed({"control", "run", "checkpoint", "mine"});
  CHECK(status()["step"] == paused_at);
  succeed({"control", "run", "resume"});
  wait_until([&] { return status()["step"] > paused_at; });
  succeed({"control", "run", "stop"});
  run->finish();
  CHECK(status()["state"] == "stopped");
  CHECK(rows("run/metrics.jsonl").back()["policy/lr"] == 2e-5);

  Texts names;
  const std::vector<Json> commands = rows("run/orders.jsonl");
  for (const Json& command : commands) {
    names.push_back(command["order"]);
    CHECK((command["accepted"] == true && command["time"].is_string() && command["reply"].is_string()));
  }
  REQUIRE(names == Texts{"pause", "lr", "evaluate", "checkpoint", "resume", "stop"});
  CHECK((commands[1]["lr"] == 2e-5 && commands[1]["step"] == paused_at && commands[3]["name"] == "mine"));
}

}  // namespace
}  // namespace troupe::testing
