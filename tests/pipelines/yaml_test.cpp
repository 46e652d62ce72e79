#include <utility>

#include "pipelines/config/render.h"
#include "tests/pipelines/config_fixture.h"

namespace troupe::testing {
namespace {

using TextPairs = std::vector<std::pair<std::string, std::string>>;

TEST_CASE_METHOD(ConfigFixture, "a text override arrives whole, and survives the resolved config") {
  for (const std::string text :
       {"Give the answer after #### at the end.", "# Rules", "Line one.\nLine two.\n", " padded ", "Answer: briefly",
        "- one\n- two", "[0-9]+", "[INST]", "{\"a\": 1}", "\"Hi\", she said", "'a' # b", "*bold* &more", "!important",
        "> quoted", "a\n---\nb", "```\n\tcode\n```", "Réponse:\u00a0oui", "\\ud83d\\ude00"}) {
    const Config config = accept(minimal_config, {"data.system_prompt=" + text});
    CHECK(config.data.system_prompt == text);
    CHECK(accept(render_config(config)).data.system_prompt == text);
  }
  for (const std::string text : {"####", "\n\n", "Question:", " Q: ", "- ", "a # b"}) {
    CHECK(accept(minimal_config, {"rollout.stop=" + text}).rl.rollout.sampling.stop == Texts{text});
  }
  CHECK(accept(minimal_config, {"run.dir=/runs/try #2"}).run_dir == "/runs/try #2");
  CHECK(accept(minimal_config, {"data.chat_template_kwargs.k=Note: #1"}).data.chat_template_kwargs ==
        R"({"k":"Note: #1"})");
}

TEST_CASE_METHOD(ConfigFixture, "an override is YAML where it is null, quoted, a list or a map") {
  for (const auto& [given, text] : TextPairs{{"'it''s'", "it's"}, {R"("a\nb")", "a\nb"}, {"|-\n  a\n  b", "a\nb"}}) {
    CHECK(accept(minimal_config, {"data.system_prompt=" + given}).data.system_prompt == text);
  }
  CHECK_FALSE(accept(minimal_config, {"data.system_prompt=null"}).data.system_prompt);
  for (const char* list : {"rollout.stop=[a, b]", "rollout.stop=- a\n- b", "rollout=stop: [a, b]"}) {
    CHECK(accept(minimal_config, {list}).rl.rollout.sampling.stop == Texts{"a", "b"});
  }
  CHECK(accept(minimal_config, {"run.steps=   12"}).rl.steps == 12);
}

TEST_CASE_METHOD(ConfigFixture, "text in a file may hold what would be damage outside it") {
  for (const auto& [written, text] :
       TextPairs{{"|\n    Réponse:\u00a0oui\n    \u00a0non", "Réponse:\u00a0oui\n\u00a0non\n"},
                 {"\"a\n    b:\u00a0c\"", "a b:\u00a0c"},
                 {"'é\n\n\n    '", "é\n\n"},
                 {"&a '\n\n    '", "\n"},
                 {R"("a\_b\Nc")", "a\u00a0b\u0085c"},
                 {R"("a\ud83d\uDE00b")", "a😀b"},
                 {R"('a\ud83d\uDE00b')", R"(a\ud83d\uDE00b)"}}) {
    const std::string file =
        "run: {dir: out}\nmodel: {path: a/b}\ndata:\n  system_prompt: " + written + "\n  train: a\n";
    CHECK(accept(file).data.system_prompt == text);
  }
  accept("{\n\t\"run\": {\n\t\t\"dir\": \"out\"\n\t},\n\t\"model.path\": \"a/b\",\n\t\"data.train\": \"a\"\n}\n");
}

TEST_CASE_METHOD(ConfigFixture, "a template's variables take YAML's merges and types") {
  const auto file = [](const std::string& value) { return minimal_config + "data.chat_template_kwargs.k: " + value; };
  for (const auto& [written, json] :
       TextPairs{{"{<<: {a: {x: 1, y: 2}, b: 3}, a: {x: 5}}", R"({"b":3,"a":{"x":5}})"},
                 {"[&b {x: 1}, {<<: [*b, {x: 2, y: 3}], '<<': 4}]", R"([{"x":1},{"x":1,"y":3,"<<":4}])"},
                 {"[.5, -1., +2, 1_000, 0x1F, -0o17, 0b11, 1e3, 0]", "[0.5,-1.0,2,1000,31,-15,3,1000.0,0]"},
                 {"[!!str 5, !!str null, !!float 5, !!int '5', !!null '']", R"(["5","null",5.0,5,null])"},
                 {"[1.2.3, ., 1e, 3:30, _1]", R"(["1.2.3",".","1e","3:30","_1"])"},
                 {"{notes.txt: 1}", R"({"notes.txt":1})"}}) {
    const Config config = accept(file(written));
    CHECK(config.data.chat_template_kwargs == R"({"k":)" + json + "}");
    CHECK(accept(render_config(config)).data.chat_template_kwargs == config.data.chat_template_kwargs);
  }
  for (const auto& [written, problem] : TextPairs{{"017", "is octal"},
                                                  {"-.inf", "is not finite"},
                                                  {"99999999999999999999", "is out of range"},
                                                  {"[{a: 1, a: 2}]", "a: is given twice"}}) {
    CHECK_THAT(mistakes(file(written)), ContainsSubstring(problem));
  }
}

}  // namespace
}  // namespace troupe::testing
