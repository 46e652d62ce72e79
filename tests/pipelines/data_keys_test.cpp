#include <random>

#include "pipelines/config/render.h"
#include "pipelines/config/yaml.h"
#include "tests/pipelines/config_fixture.h"

namespace troupe::testing {
namespace {

TEST_CASE_METHOD(ConfigFixture, "sources and template arguments read back the same") {
  const Config config = accept(minimal_config, {"data.train=[/a, 'hf://datasets/o/n/*.csv']", "data.eval={x: [/b, /c]}",
                                                R"(data.chat_template_kwargs={a: 'no', b: no, c: [{d: "\n"}], e: ~})"});
  CHECK(config.data.chat_template_kwargs == R"({"a":"no","b":false,"c":[{"d":"\n"}],"e":null})");
  const Config again = accept(render_config(config));
  CHECK(again.train_data.at("").path == DataSource{"/a", "hf://datasets/o/n/*.csv"});
  CHECK(again.eval_data == DataSources{{"x", {"/b", "/c"}}});
  CHECK(again.data.chat_template_kwargs == config.data.chat_template_kwargs);
}

TEST_CASE_METHOD(ConfigFixture, "mistakes in the data keys get a remedy") {
  CHECK_THAT(mistakes(minimal_config, {"data.train=[]"}), ContainsSubstring("at least one path"));
  CHECK_THAT(mistakes(minimal_config, {"data.prompt_template=Solve {question}"}), ContainsSubstring("double braces"));
  CHECK_THAT(mistakes(minimal_config, {"data.chat_template_kwargs=off"}), ContainsSubstring("give a map"));
  for (const char* sources : {"data.eval={reward: /a}", "data.eval={episode: /a}", "data.eval={a/b: /a}"}) {
    CHECK_THAT(mistakes(minimal_config, {sources}), ContainsSubstring("give a name without /"));
  }
  accept(minimal_config, {"data.chat_template_kwargs.a=1", "data.chat_template=false"});
  CHECK_THAT(joined(diagnostics.warnings()), ContainsSubstring("has no effect"));
}

TEST_CASE_METHOD(ConfigFixture, "a config past a limit is refused") {
  CHECK_THAT(mistakes(std::string((1U << 20U) + 1, '#')), ContainsSubstring("over 1 MiB"));
  CHECK_THAT(mistakes("a: " + std::string(100, '[') + std::string(100, ']')), ContainsSubstring("64 levels deep"));
  std::string aliases = "a: &a " + std::string(500'000, 'x') + "\nb: [";
  for (int count = 0; count < 40; ++count) aliases += "*a, ";
  CHECK_THAT(mistakes(aliases + "]"), ContainsSubstring("aliases expand too far"));
}

TEST_CASE("a config that is damaged anywhere is read or refused by line") {
  const std::string source =
      "run: &a {dir: 'x', steps: 1e3}\ndata:\n  <<: *a\n  train: [a, \"b\\n\"] # c\n  t: |\n    q\n";
  std::mt19937 random(1);  // NOLINT(*-msc51-cpp,*-random-generator-seed)
  int refused = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    std::string damaged = source;
    damaged.replace(random() % source.size(), random() % 4, source.substr(random() % source.size(), random() % 4));
    try {
      parse_yaml(damaged);
    } catch (const YamlError& error) {
      REQUIRE(error.line() >= 1);
      ++refused;
    }
  }
  CHECK(refused > 100);
}

}  // namespace
}  // namespace troupe::testing
