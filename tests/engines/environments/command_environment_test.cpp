#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "engines/environments/environment.h"
#include "engines/support/files.h"
#include "tests/helpers/temp_folder.h"

namespace troupe::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

struct Script {
  TempFolder folder;
  double timeout_seconds = 120;

  std::shared_ptr<Environment> python(const std::string& source) const {
    write_file(folder / "env.py", "import troupe_environment\n" + source + "\ntroupe_environment.serve(Env)\n");
    return start({"python3", "env.py"});
  }

  std::shared_ptr<Environment> start(const std::vector<std::string>& command) const {
    return environments().make("command", {.command = command,
                                           .folder = folder.path(),
                                           .timeout_seconds = timeout_seconds,
                                           .options = {{"tool", "saw"}}});
  }
};

TEST_CASE_METHOD(Script, "a class written for SkyRL serves one episode after another") {
  const auto environment = python(R"(
class Scalar:  # As NumPy's are.
    ndim = 0
    def __init__(self, value): self.item = lambda: value
class Env:
    stop = "</act>"
    def __init__(self, env_config, extras):
        self.text = f"{env_config['tool']} {extras['spec']['truth']} {extras['max_turns']}"
        self.turns = 0
    def init(self, prompt):
        print("a stray line")
        return [{"role": "system", "content": self.text}, *prompt], {}
    def step(self, action):
        self.turns += 1
        return {"observations": [{"role": "tool", "content": action + "\ud800"}], "reward": 0.5, "done": self.turns == 2,
                "metadata": {"note": "text"}}
    def get_metrics(self):
        return {"steps": Scalar(self.turns)}
    def close(self):
        open("closed", "a").write("x")
)");
  for (int episode = 0; episode < 2; ++episode) {
    const Opening opening = environment->init(
        {.messages = R"([{"role":"user","content":"hi"}])", .columns = R"({"spec":{"truth":7}})", .max_turns = 3});
    CHECK(opening.messages == R"([{"role":"system","content":"saw 7 3"},{"role":"user","content":"hi"}])");
    CHECK(opening.stop == std::vector<std::string>{"</act>"});
    const EnvironmentStep step = environment->step("é\n");
    CHECK(step.observations.at(0).role == "tool");
    CHECK(step.observations.at(0).content == "é\n?");
    CHECK(step.reward == 0.5);
    CHECK(step.metrics == std::map<std::string, double>{{"steps", 1.0}});
    CHECK_FALSE((step.done || step.state.has_value() || step.correct.has_value()));
    CHECK(environment->step("").done);
    environment->close();
  }
  CHECK(read_file(folder / "closed") == "xx");
}

TEST_CASE_METHOD(Script, "save and load carry an episode to another process") {
  const std::string source = R"(
class Env:
    def __init__(self, label): self.seen = [label]
    def save(self): return self.seen
    def load(self, seen): self.seen = seen
    async def step(self, action):
        self.seen.append(action)
        return {"observations": "".join(self.seen), "reward": action == "c", "done": False}
)";
  const auto first = python(source);
  CHECK(first->init({.prompt = "?", .label = "a"}).messages.empty());
  const auto second = python(source);
  second->init({.prompt = "?", .state = first->step("b").state});
  const EnvironmentStep step = second->step("c");
  CHECK(step.observations.at(0).content == "abc");
  CHECK(step.correct == true);
}

TEST_CASE_METHOD(Script, "a reward of None abstains only where it ends the episode") {
  const auto environment = python("class Env:\n    def step(self, action): return eval(action)");
  environment->init({});
  CHECK(environment->step("dict(done=True, reward=None)").abstains);
  CHECK_FALSE(environment->step("dict(done=False, reward=None)").abstains);
  CHECK_FALSE(environment->step("dict(done=True)").abstains);
}

TEST_CASE_METHOD(Script, "an environment's mistakes are named") {
  const auto step_of = [&](const std::string& body) {
    const auto environment = python("class Env:\n    def step(self, action): " + body);
    environment->init({});
    environment->step("");
  };
  CHECK_THROWS_WITH(step_of("1 / 0"), ContainsSubstring("failed in step") && ContainsSubstring("ZeroDivisionError"));
  CHECK_THROWS_WITH(step_of("return 1, 2"), ContainsSubstring("return a dict"));
  CHECK_THROWS_WITH(step_of("return {'done': True, 'reward': float('nan')}"), ContainsSubstring("finite"));
  CHECK_THROWS_WITH(step_of("raise SystemExit(3)"),
                    ContainsSubstring("exited with status 3") && ContainsSubstring("in step"));
  CHECK_THROWS_WITH(step_of("return {'done': True, 'rewrad': 1}"), ContainsSubstring("unknown keys ['rewrad']"));
  CHECK_THROWS_WITH(step_of("return {'done': 'false'}"), ContainsSubstring("return True or False"));

  const auto replying = [&](const std::string& reply) {
    return start({"sh", "-c", "read -r line; echo '" + reply + "'; read -r line"})->step("");
  };
  CHECK_THROWS_WITH(replying("{}"), ContainsSubstring(R"(replied to step with no "done")"));
  CHECK_THROWS_WITH(replying(R"({"done": false, "observations": ["a"]})"), ContainsSubstring(R"(no "content")"));
  CHECK_THROWS_WITH(replying(R"({"done": true, "reward": "1"})"), ContainsSubstring("not a number"));
  CHECK_THROWS_WITH(replying(R"({"done": true, "observation": []})"),
                    ContainsSubstring(R"(unknown key "observation")"));
  CHECK_THROWS_WITH(replying(R"({"done": false, "observations": [{"rol": "tool", "content": ""}]})"),
                    ContainsSubstring(R"(unknown key "rol")"));
  timeout_seconds = 0.05;
  CHECK_THROWS_WITH(start({"sleep", "60"})->init({}), ContainsSubstring("did not reply within"));
}

}  // namespace
}  // namespace troupe::testing
