#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "engines/rewards/reward_files.h"
#include "engines/support/files.h"
#include "tests/helpers/temp_folder.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;
using Strings = std::vector<std::string>;

struct PythonReward {
  testing::TempFolder folder;
  RewardSettings settings{.kind = "command", .command = {"python3", "score.py"}, .folder = folder.path(), .retries = 0};
  ScoreRequest request{.responses = {"a", "b"},
                       .columns = R"({"level": 3})",
                       .prompt_ids = {1, 2},
                       .response_ids = {{7, 0}, {8}},
                       .finishes = {Finish::stop, Finish::length},
                       .step = 4,
                       .evaluation = true};

  void write(const std::string& name, const std::string& text) const {
    fs::create_directories((folder / name).parent_path());
    write_file(folder / name, text);
  }

  void launch(const std::string& source) {
    write("score.py", "import asyncio, os, sys, troupe_reward\n" + source + "\ntroupe_reward.serve(score)\n");
    keep_scripts(settings);
  }

  /// Scores the request with a new child process.
  [[nodiscard]] std::vector<Score> scores() const { return rewards().make("command", settings)->score(request); }
};

TEST_CASE_METHOD(PythonReward, "a function may ask how and when a response was sampled") {
  const std::string parameters = "finish, prompt_ids, response_ids, step, evaluation";
  const std::string score = "{'reward': 0, 'seen': repr((" + parameters + "))}";
  launch("def score(response, " + parameters + "): return " + score);
  CHECK(scores().at(1).texts.at("seen") == "('length', [1, 2], [8], 4, True)");
  launch("def score(responses, " + parameters + "): return [" + score + "] * 2");
  request.columns = R"({"step": "mine"})";
  CHECK(scores().at(1).texts.at("seen") == "(['stop', 'length'], [1, 2], [[7, 0], [8]], 'mine', True)");
}

TEST_CASE_METHOD(PythonReward, "a group's coroutines run together") {
  launch(R"(begun = []
async def score(response):
    begun.append(response)
    await asyncio.sleep(0)
    return len(begun) if response == "a" else sys.exit(2))");
  settings.abstain_on_failure = true;
  const std::vector<Score> given = scores();
  CHECK(given[0].reward == 2.0);
  CHECK_THAT(given[1].error, ContainsSubstring("SystemExit: 2"));
}

TEST_CASE_METHOD(PythonReward, "only the response that failed gets the failure reward") {
  settings.failure_reward = -1.0;
  launch(GENERATE("def score(responses): return [5, None]", "def score(responses): return [5, float('nan')]",
                  "def score(response): return 5 if response == 'a' else sys.exit()",
                  "def score(response): return 5 if response == 'a' else os._exit(1)",
                  "def score(response): return {'reward': 5, 'steps': 1 if response == 'a' else [1]}"));
  const std::vector<Score> given = scores();
  CHECK((given[0].reward == 5.0 && given[1].reward == -1.0));
}

TEST_CASE_METHOD(PythonReward, "a result that is not a list of scores is refused, as is a script without serve") {
  for (const std::string returned : {"{0: 7, 1: 7}", "{3, 4}", "'12'", "None"}) {
    launch("def score(responses): return " + returned);
    CHECK_THROWS_WITH(scores(), ContainsSubstring("return a list with a score for each response"));
  }
  write("score.py", "import troupe_reward\ndef score(response): return 1\n");
  keep_scripts(settings);
  CHECK_THROWS_WITH(scores(), ContainsSubstring("must end by calling troupe_reward.serve"));
}

TEST_CASE_METHOD(PythonReward, "a function may say that its service is down") {
  launch(R"(calls = []
def score(response):
    calls.append(response)
    if len(calls) == 2: raise troupe_reward.Outage("busy")
    return len(calls))");
  settings.outage_seconds = 600;
  const std::vector<Score> given = scores();
  CHECK((given[0].reward == 1.0 && given[1].reward == 4.0));
}

TEST_CASE_METHOD(PythonReward, "a function's parameters give the columns that it requires") {
  launch("def score(response, label, step, level, hint=None, *rest, tests, **others): return 1");
  CHECK(rewards().make("sum", {.parts = {{.kind = "exact"}, settings}})->needed_columns() == Strings{"level", "tests"});
}

TEST_CASE_METHOD(PythonReward, "a script's local modules are found, and no other file") {
  for (const char* name : {"plain.py", "unused.py", "tools/__init__.py", "tools/a.py", "tools/c.py", "tools/unused.py",
                           "lib/far.py", "named.py", "tasks/any.py", "solution.py"}) {
    write(name, "");
  }
  write("tools/b.py", "from . import c\n");
  launch(R"(import json, plain as p  # import unused
from tools import (
    a,
    b,
)
sys.path.insert(0, os.path.join(os.path.dirname(__file__), "lib"))
def score(response):
    import far; importlib.import_module("named"); importlib.import_module(f"tasks.{kind}")
    open("solution.py", "w").write(response); import solution)");
  Strings names;
  for (const auto& [path, text] : settings.scripts) names.push_back(fs::path(path).lexically_relative(folder.path()));
  CHECK(names == Strings{"lib/far.py", "named.py", "plain.py", "score.py", "tasks/any.py", "tools/__init__.py",
                         "tools/a.py", "tools/b.py", "tools/c.py"});
}

TEST_CASE_METHOD(PythonReward, "a loss behind a shell script is kept, as a reward is") {
  write("run.sh", "exec python3 loss.py\n");
  write("loss.py", "import troupe_algorithm\n");
  CHECK(read_scripts({"sh", "run.sh"}, folder.path(), {}).contains(folder / "loss.py"));
}

TEST_CASE_METHOD(PythonReward, "a child started after an edit runs the scripts as launched, at their own paths") {
  settings.command =
      GENERATE(Strings{"python3", "score.py"}, Strings{"python3", "-m", "score"}, Strings{"sh", "run.sh"});
  settings.abstain_on_failure = true;
  write("run.sh", "cd \"$(dirname \"$0\")\" && exec python3 -B score.py\n");
  write("rules.py", "def pay(response):\n    return {'a': 5}[response]\n");
  write("gone.py", "BONUS = 2\n");
  launch(R"(import rules, gone
def score(response): return {"reward": rules.pay(response) + gone.BONUS, "file": __file__, "folder": os.getcwd()})");
  for (const char* name : {"run.sh", "rules.py", "score.py"}) write(name, "exit(9)\nedited\n");
  fs::remove(folder / "gone.py");

  const std::vector<Score> given = scores();
  CHECK(given[0].reward == 7.0);
  CHECK(fs::equivalent(given[0].texts.at("file"), folder / "score.py"));
  CHECK(fs::equivalent(given[0].texts.at("folder"), folder.path()));
  CHECK_THAT(given[1].error, ContainsSubstring("rules.py\", line 2, in pay\n    return {'a': 5}[response]"));
  CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 3);
}

}  // namespace
}  // namespace troupe
