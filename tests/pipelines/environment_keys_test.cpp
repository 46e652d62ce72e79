#include "pipelines/config/keys.h"
#include "pipelines/config/render.h"
#include "tests/pipelines/config_fixture.h"

namespace troupe::testing {
namespace {

TEST_CASE_METHOD(ConfigFixture, "every environment key reaches the settings, and survives the resolved config") {
  std::filesystem::create_directory(folder / "tools");
  Config given = accept(std::string(minimal_config) + R"(
environment: {kind: command, command: [cat, -u], folder: tools, timeout_seconds: 3, options: {a: b}, max_turns: 4,
              max_turn_tokens: 5, observations: text, use_reward: true, concurrency: 6, retries: 7, failure_reward: -8}
)");
  CHECK(diagnostics.warnings().empty());
  for (const Key& key : bind_keys(given)) {
    if (is_within(key.name, "environment")) CHECK(given.places.contains(key.name));
  }
  for (const Config& config : {given, accept(render_config(given))}) {
    const EnvironmentSettings& environment = config.rl.environment;
    CHECK(environment.command == Texts{"cat", "-u"});
    CHECK(std::filesystem::equivalent(environment.folder, folder / "tools"));
    CHECK(environment.timeout_seconds == 3);
    CHECK(environment.options == Options{{"a", "b"}});
    CHECK(environment.max_turns == 4);
    CHECK(environment.max_turn_tokens == 5);
    CHECK(environment.observations == ObservationForm::text);
    CHECK(environment.uses_reward());
    CHECK(environment.concurrency == 6);
    CHECK(environment.retries == 7);
    CHECK(environment.failure_reward == -8);
  }
}

TEST_CASE_METHOD(ConfigFixture,
                 "an environment's command runs beside the file that names it, and other hosts need not have it") {
  const Config config = accept(std::string(minimal_config) + "environment: {kind: command, command: [sh, env.sh]}");
  CHECK(std::filesystem::equivalent(accept(render_config(config)).rl.environment.folder, folder.path()));
}

TEST_CASE_METHOD(ConfigFixture, "an environment's command may be one line, as a reward's may") {
  CHECK(accept(minimal_config, {"environment={kind: command, command: cat -u}"}).rl.environment.command ==
        Texts{"cat", "-u"});
  CHECK_THAT(mistakes(minimal_config, {"environment={kind: command, command: cat | cat}"}),
             ContainsSubstring("no shell reads this"));
}

TEST_CASE_METHOD(ConfigFixture, "an environment that could not run is refused, and idle keys draw a warning") {
  CHECK_THAT(mistakes(minimal_config, {"environment.kind=calculatr"}), ContainsSubstring("environment.kind: "));
  CHECK_THAT(mistakes(minimal_config, {"environment={kind: calculator, use_reward: false}"}),
             ContainsSubstring("environment.use_reward: "));
  accept(minimal_config, {"environment.max_turns=2"});
  CHECK_THAT(joined(diagnostics.warnings()), ContainsSubstring("environment.kind is none"));
  accept(minimal_config, {"environment={kind: command, command: cat}", "reward.kind=exact"});
  CHECK_THAT(joined(diagnostics.warnings()), ContainsSubstring("environment.use_reward: true"));
}

}  // namespace
}  // namespace troupe::testing
