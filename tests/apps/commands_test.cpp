#include <algorithm>
#include <cmath>

#include "apps/console/progress.h"
#include "apps/console/terminal.h"
#include "engines/ops/cpu/instruction_set.h"
#include "tests/helpers/program.h"

namespace troupe::testing {
namespace {

struct GenerateFixture : ProgramFixture {
  /// Answers `count` prompts of different lengths.
  [[nodiscard]] std::vector<Json> generate(Texts flags, int count = 20) const {
    flags.insert(flags.begin(), {"generate", "--model", "builtin:tiny"});
    std::string input;
    for (int i = 0; i < count; ++i) input += Json{{"prompt", std::string(1 + (i % 20), '1')}}.dump() + "\n";
    std::vector<Json> answers = parse_lines(succeed(flags, input).out);
    REQUIRE(std::ssize(answers) == count);
    return answers;
  }

  static Json ids(const std::vector<Json>& answers) {
    Json all;
    for (const Json& answer : answers) all.push_back(answer["response_ids"]);
    return all;
  }
};

TEST_CASE_METHOD(ProgramFixture, "--version and --help answer on standard output") {
  CHECK(succeed({"--version"}).out == "troupe " TROUPE_VERSION "\n");
  CHECK_THAT(succeed({"generate", "--help"}).out, ContainsSubstring("--top-p"));
}

TEST_CASE_METHOD(ProgramFixture, "tokenize reads lines as people save them, and needs no weights or architecture") {
  succeed(tiny({"run.steps=1"}));
  std::filesystem::remove(folder / "run/model/model.safetensors");
  write_file(folder / "run/model/config.json", R"({"model_type": "unheard_of"})");
  write_file(folder / "run/model/chat_template.jinja",
             "{{ messages[0].content }}{% if add_generation_prompt %}={% endif %}");
  const Result result = succeed({"tokenize", "--model", "run/model"},
                                "\xef\xbb\xbf{\"text\": \"1+2\"}\r\n\r\n"
                                R"({"messages": [{"role": "user", "content": "3"}]})");
  CHECK(result.out == "{\"ids\":[1,10,2]}\n{\"ids\":[3,12]}\n");
}

TEST_CASE_METHOD(GenerateFixture, "generate answers in order, whatever the batch") {
  const std::vector<Json> answers = generate({"--max-batch", "7"}, 100);
  CHECK(ids(answers) == ids(generate({"--max-batch", "1"}, 100)));
  CHECK(ids(answers) != ids(generate({"--seed", "1"}, 100)));
  CHECK(answers[0]["response_ids"] != answers[20]["response_ids"]);
  for (const Json& answer : answers) {
    CHECK(answer["logprobs"].size() == answer["response_ids"].size());
    CHECK((answer["finish"] == "stop") == (answer["response_ids"].back() == 15));
  }
}

TEST_CASE_METHOD(GenerateFixture, "generate's flags shape the responses") {
  for (const Json& answer : generate({"--ignore-eos", "--max-new-tokens", "30"}))
    CHECK(answer["response_ids"].size() == 30);
  const Json greedy = ids(generate({"--temperature", "0"}));
  CHECK(ids(generate({"--top-k", "1"})) == greedy);
  CHECK(ids(generate({"--top-p", "0.001"})) == greedy);
  for (const Json& answer : generate({"--stop", "3", "--stop", "4", "--ignore-eos"})) {
    const std::string text = answer["response"];
    if (answer["finish"] == "stop") CHECK(text.find_first_of("34") == text.size() - 1);
    CHECK((answer["finish"] == "stop") == (text.find_first_of("34") != std::string::npos));
  }
}

TEST_CASE_METHOD(GenerateFixture, "generate can sample from int8 weights") {
  if (selected_kernels() == "plain") SKIP("int8 needs the CPU kernels");
  const auto first_logprob = [&](const char* quantization) {
    return generate({"--temperature", "0", "--quantization", quantization}).front()["logprobs"][0].get<double>();
  };
  const double gap = std::abs(first_logprob("int8") - first_logprob("none"));
  CHECK(gap > 0);
  CHECK(gap < 0.05);
}

TEST_CASE_METHOD(ProgramFixture, "generate applies the chat template as training does") {
  succeed(tiny({"run.steps=1"}));
  write_file(folder / "run/model/chat_template.jinja", "{% for m in messages %}{{ m.content }},{% endfor %}=");
  const auto answer = [&](const Json& prompt, Texts flags) {
    flags.insert(flags.begin(), {"generate", "--model", "run/model", "--max-new-tokens", "3"});
    return succeed(flags, Json{{"prompt", prompt}}.dump()).out;
  };
  const std::string templated = answer("1", {});
  CHECK(templated == answer("1,=", {"--no-chat-template"}));
  CHECK(templated == answer(Json::array({{{"role", "user"}, {"content", "1"}}}), {}));
  CHECK(templated != answer("1", {"--no-chat-template"}));
  CHECK(answer("1", {"--system-prompt", "2"}) == answer("2,1,=", {"--no-chat-template"}));
}

TEST_CASE_METHOD(ProgramFixture, "generate and tokenize read a row's system prompt, tools and variables") {
  succeed(tiny({"run.steps=1"}));
  write_file(folder / "run/model/chat_template.jinja",
             "{{ n }}{{ tools | length if tools }}{% for m in messages %}{{ m.content }},{% endfor %}=");
  const std::string row =
      R"({"prompt": "3", "system": "2", "tools": [{"name": "f"}], "chat_template_kwargs": {"n": 0}})";
  CHECK(succeed({"tokenize", "--model", "run/model"}, row).out == "{\"ids\":[0,1,2,13,3,13,12]}\n");
  CHECK(succeed({"generate", "--model", "run/model", "--max-new-tokens", "3"}, row).out ==
        succeed({"generate", "--model", "run/model", "--max-new-tokens", "3", "--no-chat-template"},
                R"({"prompt": "012,3,="})")
            .out);
}

TEST_CASE_METHOD(ProgramFixture, "generate answers each line of a pipe before the next comes") {
  Process process(folder.path(), {"generate", "--model", "builtin:tiny"});
  for (int lines = 1; lines <= 3; ++lines) {
    process.write("{\"prompt\": \"1\"}\n");
    wait_until([&] { return std::ranges::count(process.out(), '\n') == lines; });
  }
  CHECK(process.finish().status == 0);
}

TEST_CASE_METHOD(ProgramFixture, "a bad line is named once the lines before it are answered") {
  const auto check_named = [&](const char* command, const std::string& bad) {
    const Result result =
        troupe({command, "--model", "builtin:tiny"}, "{\"prompt\": \"1\", \"text\": \"1\"}\n\n" + bad + "\n");
    CHECK(result.status == 2);
    CHECK(parse_lines(result.out).size() == 1);
    CHECK_THAT(result.err, ContainsSubstring("line 3"));
  };
  for (const std::string& bad :
       Texts{"{\"prompt\": ", "[]", "{}", "{\"prompt\": " + std::string(20'000, '[') + std::string(20'000, ']') + "}",
             R"({"prompt": 1.5, "text": 1})", "\xff"}) {
    check_named("generate", bad);
    check_named("tokenize", bad);
  }
  // Only sampling needs a prompt to fit the model's context.
  check_named("generate", Json{{"prompt", std::string(100, '1')}}.dump());
}

TEST_CASE_METHOD(ProgramFixture, "check shows the first prompt and tries the reward, and writes nothing") {
  write_file(folder / "rows.jsonl", R"({"prompt": "6+1=", "label": 7})");
  const Result result = succeed({"check", tiny_config, "run.dir=run", "data.train=rows.jsonl", "algorithm.gamma=0.5"});
  CHECK_THAT(result.out, ContainsSubstring("(4 tokens):\n-----\n6+1=\n") && ContainsSubstring("'7' 1 (correct)"));
  CHECK_THAT(result.err, ContainsSubstring("warning: command line: algorithm.gamma: has no effect"));
  CHECK_FALSE(std::filesystem::exists(folder / "run"));
}

TEST_CASE("terminal control characters in text are escaped") {
  CHECK(printable("a\x1b[2J\r\u009b\u202e\xff\té\n") == "a\\u001b[2J\\u000d\\u009b\\u202e\ufffd\té\n");
}

TEST_CASE("the progress line gives reward, speed and time left") {
  ProgressLine line(1002);
  line.after_step(1, {{"time/step", 2}, {"tokens/trained", 100}, {"reward/mean", 0}});
  CHECK(line.after_step(2, {{"time/step", 6}, {"tokens/trained", 300}, {"reward/mean", 0.5}}) ==
        "step 2/1002  reward 0.500  50 tokens/s  1:06:40 left");
}

}  // namespace
}  // namespace troupe::testing
