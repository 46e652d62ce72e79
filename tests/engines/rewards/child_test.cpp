#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <fcntl.h>
#include <nlohmann/json.hpp>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "engines/rewards/reward_files.h"
#include "engines/scripts/json_lines_child.h"
#include "engines/support/files.h"
#include "engines/support/interrupt.h"
#include "tests/helpers/temp_folder.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;
using OrderedJson = nlohmann::ordered_json;
using testing::TempFolder;

constexpr double patience = 60.0;
const OrderedJson question{{"n", 1}};

JsonLinesChild shell(const std::string& script, const fs::path& folder = {}) {
  return JsonLinesChild({"sh", "-c", script}, folder);
}

bool ends_soon(int pid) {
  for (int wait = 0; wait < 3000; ++wait) {
    std::string status;
    std::getline(std::ifstream("/proc/" + std::to_string(pid) + "/stat"), status);
    if (status.empty() || status.find(") Z") != std::string::npos) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return false;
}

TEST_CASE("a child answers call after call, whatever their size and thread") {
  JsonLinesChild child({"cat"}, {});
  CHECK_FALSE(child.running());
  const OrderedJson large{{"text", std::string(1 << 20, 'x') + "\né\u2028"}};
  std::thread([&] { child.call(question, patience); }).join();
  CHECK(child.call(large, patience) == large);
  CHECK(child.call({{"text", "\xff"}}, patience)["text"] == "\uFFFD");
}

TEST_CASE("a child has its own folder and group, the Python helpers, and no other descriptor") {
  const TempFolder folder;
  const int inheritable = ::fcntl(STDERR_FILENO, F_DUPFD, 77);
  const OrderedJson reply = shell(R"sh(read -r line; echo "a stray line"; echo "{'a': 1}"
      [ -e /proc/$$/fd/77 ] && leak=true; grep -q troupe_reward.py "${PYTHONPATH%%:*}" && helper=true
      echo "{\"folder\": \"$(pwd -P)\", \"leak\": ${leak:-false}, \"helper\": ${helper:-false}, \"pid\": $$," \
           "\"group\": $(cut -d' ' -f5 /proc/$$/stat), \"path\": \"${PYTHONPATH%%:*}\"}")sh",
                                  folder.path())
                                .call(question, patience);
  ::close(inheritable);
  CHECK(reply["folder"] == fs::canonical(folder.path()).string());
  CHECK(reply["leak"] == false);
  CHECK(reply["helper"] == true);
  CHECK(reply["group"] == reply["pid"]);
  CHECK_FALSE(fs::exists(reply["path"].get<std::string>()));
}

TEST_CASE("a child's failure is named, with the tail of its output") {
  const auto fails = [](const std::string& script, const std::string& cause, double timeout = patience) {
    JsonLinesChild child = shell(script);
    CHECK_THROWS_WITH(child.call(question, timeout), ContainsSubstring(cause));
    CHECK_FALSE(child.running());
  };
  fails("printf 'no module' >&2; exit 3",
        "exited with status 3 without replying; the last that it printed:\nno module");
  fails("sleep 60 & kill -9 $$", "was killed by signal 9");
  fails("sleep 60", "did not reply within 0.1 s", 0.1);
  fails(R"(read -r line; echo '{"reward": NaN}')", "not a JSON object");
  fails(R"(read -r line; printf '{}\n{}\n')", "replied twice");
  fails("head -c 20000000 /dev/zero", "a line of over 16 MiB");
  // Writing to a child that has gone raises no SIGPIPE.
  CHECK_THROWS_AS(shell("exit 0").call({{"text", std::string(1 << 20, 'x')}}, patience), ChildError);
  CHECK_THROWS_WITH(parse_reply(std::string(100'000, '[')), ContainsSubstring("levels deep"));
}

TEST_CASE("JSON that a child prints while it starts is not taken for a reply") {
  // The child never reads, so the outcome does not depend on timing.
  CHECK_THROWS_WITH(shell(R"(echo '{"level": "info"}')").call(question, patience),
                    ContainsSubstring("without replying") && ContainsSubstring("level"));
}

TEST_CASE("a missing program or script is refused before anything starts") {
  const TempFolder folder;
  write_file(folder / "plain", "");
  const auto make = [&](const std::vector<std::string>& command) { return JsonLinesChild(command, folder.path()); };
  CHECK_THROWS_WITH(make({"no-such-program"}), ContainsSubstring("not on PATH"));
  CHECK_THROWS_WITH(make({"sh", "absent.sh"}), ContainsSubstring("absent.sh: no such file"));
  CHECK_THROWS_WITH(make({"./plain"}), ContainsSubstring("chmod +x"));
  CHECK_THROWS_AS(make({}), InputError);
}

TEST_CASE("a call heeds an interrupt") {
  JsonLinesChild child = shell("sleep 600");
  std::stop_source stop;
  const InterruptScope scope(stop.get_token());
  const std::jthread stopper([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    stop.request_stop();
  });
  CHECK_THROWS_AS(child.call(question, 600), Interrupted);
  CHECK_FALSE(child.running());
}

TEST_CASE("a child and its children die with their owner, even by SIGKILL") {
  const std::string script = R"(read -r line; sleep 120 & echo "{\"pids\": [$$, $!]}"; wait)";
  const TempFolder folder;
  const pid_t owner = ::fork();
  if (owner == 0) {
    ::setenv("TMPDIR", folder.path().c_str(), 1);
    JsonLinesChild child = shell(script);
    write_file(folder / "reply", child.call(question, patience).dump());
    ::raise(SIGKILL);
  }
  ::waitpid(owner, nullptr, 0);
  for (const OrderedJson& reply :
       {OrderedJson::parse(read_file(folder / "reply")), shell(script).call(question, patience)}) {
    for (const OrderedJson& pid : reply.at("pids")) CHECK(ends_soon(pid.get<int>()));
  }
  CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 1);  // Nothing but the reply is left in TMPDIR.
}

TEST_CASE("a reward's files are listed, and it finds them in a mirror") {
  const TempFolder home;
  const TempFolder mirror;
  fs::create_directories(home / "lib/__pycache__");
  for (const char* name : {"score.sh", "table.txt", "lib/rules.py", "lib/__pycache__/rules.pyc", "unnamed.txt"}) {
    write_file(home / name, "read -r line; cat $1");
  }
  write_file(home / "table.txt", "{\"found\": true}\n");
  fs::create_symlink("/bin/sh", home / "sh");
  RewardSettings sum{.parts = {{.kind = "command",
                                .command = {"./sh", "score.sh", home / "table.txt", std::string(5000, 'x')},
                                .folder = home.path(),
                                .files = {home / "lib"}}}};
  const std::vector<fs::path> files = reward_files(sum);
  CHECK(files == std::vector{home / "lib/rules.py", home / "score.sh", home / "table.txt"});

  for (const fs::path& file : files) {
    fs::create_directories((mirror / file.relative_path()).parent_path());
    fs::rename(file, mirror / file.relative_path());
  }
  relocate_reward(sum, mirror.path());
  CHECK(JsonLinesChild(sum.parts[0].command, sum.parts[0].folder).call(question, patience)["found"] == true);
  CHECK(fs::exists(sum.parts[0].files[0]));
}

}  // namespace
}  // namespace troupe
