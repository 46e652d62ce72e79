#include <algorithm>
#include <csignal>
#include <fstream>

#include "tests/runs/console/terminal.h"
#include "tests/runs/console/watched_run.h"

namespace troupe::testing {
namespace {

bool has(const std::string& screen, const std::string& text) {
  return screen.find(text) != std::string::npos;
}

std::int64_t number_after(const std::string& screen, const std::string& label) {
  return has(screen, label) ? std::strtoll(screen.c_str() + screen.find(label) + label.size(), nullptr, 10) : -1;
}

std::string repeated(const std::string& text, int times) {
  std::string result;
  while (times-- > 0) result += text;
  return result;
}

TEST_CASE_METHOD(WatchedRun, "the console shows each view of a live run, at any size, and leaves it running") {
  start({"eval.every=5"});
  const Terminal console(folder.path(), {"run"});
  const std::string first =
      console.shows({" running ", "/100000", " left", "pipeline", "reward ", "evaluation ", "length 1", "entropy ",
                     "log-prob gap ", "tokens/s ", "generator", "broadcaster", "queue ", " » ", "q quit"});
  console.shows_that([&](const std::string& now) { return number_after(now, "step ") > number_after(first, "step "); });

  console.press({"2"});
  console.shows({"1 s a column", "generator", "policy", "weight sync", "staleness", "    0 "});
  console.press({"-"});
  console.shows({"2 s a column"});
  console.press({"+", "Left", "Right", "Home", "End"});
  console.shows({"1 s a column"});
  console.press({"Tab"});
  console.shows({"samples following", "VERDICT"});
  console.press({"Up"});
  console.shows_that([](const std::string& now) { return has(now, "VERDICT") && !has(now, "following"); });
  console.press({"5"});
  console.shows({"WORKER", "policy 0"});
  console.press({"Right"});
  console.shows_that([](const std::string& now) { return has(now, "DOING") && !has(now, "WORKER"); });
  console.press({"BTab", "Home"});
  console.shows({"log troupe", "training builtin:tiny"});
  console.press({"?"});
  console.shows({"Everywhere", "zoom in and out"});
  console.press({"Escape"});
  console.shows({"log troupe"});

  console.press({"1"});
  console.resize(140, 45);
  const std::string large = console.shows({"╰" + repeated("─", 138) + "╯", "q quit"});
  CHECK(std::ranges::count(large, '\n') == 45);
  console.resize(30, 8);
  console.shows({"needs 40x12"});
  console.resize(40, 12);
  for (const std::string view : {"overview", "timeline", "samples", "logs", "workers", "metrics"}) {
    console.shows({view, "q quit"});
    console.press({"Tab"});
  }
  console.resize(80, 24);
  console.shows({"╰" + repeated("─", 78) + "╯", "pipeline"});

  console.press({"q"});
  console.shows({"console exited 0"});
  const Json left_at = status()["step"];
  wait_until([&] { return status()["step"] > left_at; });
  CHECK_FALSE(std::filesystem::exists(folder / "run/orders.jsonl"));
}

TEST_CASE_METHOD(WatchedRun, "the console's keys steer a run at an address, and each command is recorded") {
  start({"eval.every=0"});
  const Terminal console(folder.path(), {status()["address"].get<std::string>(), "--keys", "run/keys.json"});
  console.shows({" running ", "entropy "});
  console.press({"p"});
  console.shows({" paused ", "✓ the run will pause"});
  console.press({"p"});
  console.shows({"✗ the run is already paused"});
  console.press({"l", "fast", "Enter"});
  console.shows({"give a number", "Learning rate (now 0.0003): fast"});
  console.press({"C-u", "2e-55", "BSpace", "Enter"});
  console.shows({"2e-05"});
  console.press({"e"});
  console.shows({"will be evaluated"});
  console.press({"c"});
  console.shows({"will be saved"});
  console.press({"C", "mine", "Enter"});
  console.shows({"will be saved as mine"});

  console.press({"3"});
  console.shows({"VERDICT"});
  console.press({"Enter"});
  console.shows({"prompt", "rewards"});
  console.press({"4", "Home"});
  console.shows({"training builtin:tiny"});

  console.press({"s"});
  console.shows({"Save and stop the run?"});
  console.press({"n"});
  const Json paused_at = status()["step"];
  console.press({"r"});
  console.shows({"✓ the run goes on"});
  wait_until([&] { return status()["step"] > paused_at; });
  console.press({"s", "y"});
  CHECK(run->finish().status == 0);
  console.shows({" stopped "});

  CHECK(rows("run/metrics.jsonl").back()["policy/lr"] == 2e-5);
  Texts commands;
  for (const Json& command : rows("run/orders.jsonl")) commands.push_back(command["order"]);
  CHECK(commands == Texts{"pause", "pause", "lr", "evaluate", "checkpoint", "checkpoint", "resume", "stop"});
}

TEST_CASE_METHOD(WatchedRun, "the console outlives a run that freezes, dies and is resumed") {
  start({"checkpoint.every=5"});
  const Terminal console(folder.path(), {"run"});
  console.shows_that([](const std::string& now) { return number_after(now, "step ") > 20; });
  run->signal(SIGSTOP);
  console.press({"3"});
  console.shows({"VERDICT"});
  console.press({"1"});
  console.shows({" unresponsive ", "is not answering"});
  run->signal(SIGKILL);
  run->finish();
  console.shows({" killed ", "--resume", "entropy "});
  console.press({"p"});
  console.shows({"takes no commands"});

  start({"checkpoint.every=5", "--resume"});
  console.shows({" running "});
  console.press({"C-c"});
  console.shows({"console exited 0"});
}

TEST_CASE_METHOD(WatchedRun, "the console browses the samples of a finished run") {
  succeed(tiny({"run.steps=30", "run.log_samples=tokens", "rollout.max_new_tokens=9", "run.deterministic=true"}));
  const Terminal console(folder.path(), {"run"});
  console.shows({" done ", "step 30/30", "100%", "exited", "truncated"});
  console.press({"3"});
  console.shows({"│   30 "});
  console.press({"Home"});
  console.shows({"│    1 "});
  for (int page = 0; page < 21; ++page) console.press({"NPage"});
  console.shows_that([](const std::string& now) { return has(now, "VERDICT") && !has(now, "│    1 "); });
  console.press({"End"});
  console.shows({"│   30 "});

  console.press({"/", "steps 3", "Enter"});
  console.shows({"cannot read"});
  console.press({"C-u", "reward>7", "Enter"});
  console.shows({"No sample matches"});
  console.press({"Escape"});
  console.shows({"│   30 "});

  const std::vector<Json> samples = rows("run/samples.jsonl");
  const Json& best = *std::ranges::find_if(samples, [](const Json& sample) { return sample["reward"] == 1; });
  const std::string filter = "step=" + best["step"].dump() + " reward>=1";
  console.press({"/", filter, "Enter"});
  CHECK_FALSE(has(console.shows({"samples " + filter, " correct "}), " wrong "));
  console.press({"g"});
  console.shows({" correct "});
  console.press({"Enter"});
  const int number = best["sample"];
  const auto column = [&](int later) { return "#" + std::to_string((number + later) % 8) + "  reward"; };
  console.shows({"prompt  " + best["prompt"].get<std::string>(), "label   " + best["label"].get<std::string>(),
                 column(0) + " 1  correct", "answer  " + best["answer"].get<std::string>(), column(1)});
  console.press({"Right"});
  console.shows({column(1), column(2)});
  console.press({"Left", "t"});
  console.shows({"tokens by version", column(0)});
  console.press({"t"});
  console.shows({"tokens by log-probability"});
  console.press({"Escape"});
  console.shows({"VERDICT"});
}

TEST_CASE_METHOD(WatchedRun, "the console shows evaluation's responses, and filters by verdict, source and text") {
  write_file(folder / "fruit.jsonl", R"({"prompt": "Apple 1", "label": "none"})");
  succeed(tiny(
      {"run.steps=30", "run.deterministic=true", "data.eval={digits: builtin:successor:eval, fruit: fruit.jsonl}"}));
  const Terminal console(folder.path(), {"run"});
  console.press({"3", "/", "verdict=correct", "Enter"});
  CHECK_FALSE(has(console.shows({"samples verdict=correct", " correct "}), " wrong "));
  console.press({"Escape"});
  console.shows({" wrong "});
  console.press({"v"});
  console.shows({"evaluation's samples", "SOURCE", " digits ", " fruit "});
  console.press({"/", "source=digits step=30", "Enter"});
  CHECK_FALSE(has(console.shows({"samples source=digits", " digits "}), " fruit "));
  console.press({"/", "C-u", R"("aPPLE 1" reward<1)", "Enter"});
  CHECK_FALSE(has(console.shows({R"(samples "aPPLE 1")", " fruit "}), " digits "));
  console.press({"Enter"});
  console.shows({"prompt  Apple 1", "label   none"});
}

TEST_CASE_METHOD(WatchedRun, "the console lays runs over each other, and charts any metric") {
  succeed(tiny({"run.steps=3", "policy.lr=0.25"}));
  succeed(tiny({"run.steps=7", "policy.lr=0.5", "run.dir=longer", "algorithm.advantage=gae"}));
  const Terminal console(folder.path(), {"run", "longer"});
  console.shows({"━ run step 3", "━ longer step 7", "pipeline"});
  console.press({"6", "/", "y/lr", "Enter"});
  console.shows({"policy/lr 0.25 0.5 ", "━ longer"});
  console.press({"/", "C-u", "critic/s", "Enter"});
  console.shows({"critic/skipped - 0 "});
  console.press({"/", "C-u", "tokens/", "Enter"});
  console.shows({"tokens/sampled"});
  console.press({"End"});
  console.shows({"tokens/trained 64 64 "});
}

TEST_CASE_METHOD(WatchedRun, "the console shows an episode's turns and branches") {
  write_file(folder / "agent.py", R"(
import http.client, json, troupe_agent
def play(base_url, api_key, sample):
    for prompt in ("1+1=", "2+2="):
        connection = http.client.HTTPConnection(base_url.split("/")[2])
        body = json.dumps({"model": "", "prompt": prompt, "max_tokens": 1})
        connection.request("POST", "/v1/completions", body, {"Authorization": "Bearer " + api_key})
        connection.getresponse().read()
    return sample
troupe_agent.serve(play)
)");
  succeed(tiny({"run.steps=1", "rollout.max_new_tokens=9", "environment={kind: agent, command: python3 agent.py}"}));
  const Terminal console(folder.path(), {"run"});
  console.shows({" done "});
  console.press({"3"});
  console.shows({"│    1 "});
  console.press({"Enter"});
  console.shows({"prompt  1+1=", "branch 1 of 2, turn 1", "branch 2 of 2, turn 1", "2+2="});
}

TEST_CASE_METHOD(WatchedRun, "a token's colour is its version's or its probability's") {
  succeed(tiny({"run.steps=2", "run.log_samples=tokens"}));
  Json sample = rows("run/samples.jsonl").back();
  sample.update({{"response_ids", {7, 8, 15}}, {"versions", {0, 1, 1}}, {"logprobs", {-0.01, -1.0, -1.0}}});
  write_file(folder / "run/samples.jsonl", sample.dump() + "\n");
  const Terminal console(folder.path(), {"run"});
  console.press({"3"});
  console.shows({"VERDICT"});
  console.press({"Enter", "t"});
  console.shows({"tokens by version", "78<15>", "v0-1"});
  CHECK_THAT(console.screen_with_styles(), ContainsSubstring("\x1b[36m7\x1b[32m8"));
  console.press({"t"});
  console.shows({"tokens by log-probability"});
  CHECK_THAT(console.screen_with_styles(), ContainsSubstring("\x1b[32m7\x1b[33m8"));
}

TEST_CASE_METHOD(WatchedRun, "text from a model or a log stays text, and NO_COLOR is obeyed") {
  succeed(tiny({"run.steps=2"}));
  const std::string steering = "\x1b]0;title\x07\x1b[5m\u009b2J\u202e\u202c";
  Json sample = rows("run/samples.jsonl").back();
  for (const char* key : {"prompt", "response", "answer", "label", "verdict"}) sample[key] = steering + "你好\tend\n";
  sample["prompt"] = "opening\n" + repeated("middle\n", 9) + steering;
  std::ofstream(folder / "run/samples.jsonl", std::ios::app) << sample.dump() << "\nnot JSON\n{\"step\": 3, \"torn";
  std::ofstream log(folder / "run/logs/generator-0.log");
  for (int line = 1; line <= 2000; ++line) log << "line " << line << ".\n";
  log << steering << "\xff\xc2" << '\n' << std::flush;

  const Terminal console(folder.path(), {"run"}, "NO_COLOR=1");
  console.shows({" done ", "entropy "});
  console.press({"3"});
  console.shows({"\\u001b]0;title"});
  console.press({"Enter"});
  console.shows({"\\u0007", "你好", "lines before"});
  console.press({"o", "t"});
  console.shows({"opening", "only with run.log_samples: tokens"});
  console.press({"4"});
  console.shows({"log troupe", "generator-0"});
  console.press({"Right"});
  console.shows({"line 2000.", "\\u001b]0;title\\u0007"});
  console.press({"Home"});
  console.shows({"line 1."});
  console.press({"End"});
  console.shows({"line 2000."});

  const std::string output = console.output();
  REQUIRE(has(output, "你好"));
  for (const char* bytes : {"\x1b]0", "\x07", "\x1b[5m", "\u009b", "\u202c", "\xff"}) CHECK_FALSE(has(output, bytes));
  const auto is_coloured = [](const std::string& bytes) {
    return std::ranges::any_of(Texts{"31m", "32m", "33m", "34m", "35m", "36m", "90m", "38;"},
                               [&](const std::string& code) { return has(bytes, "\x1b[" + code); });
  };
  CHECK_FALSE(is_coloured(output));
  const Terminal coloured(folder.path(), {"run"});
  coloured.shows({" done "});
  CHECK(is_coloured(coloured.screen_with_styles()));
}

TEST_CASE_METHOD(WatchedRun, "a supervised run shows its losses, and nothing of rewards") {
  write_file(folder / "rows.jsonl", repeated(Json{{"prompt", "1"}, {"completion", "2"}}.dump() + "\n", 8));
  write_file(folder / "sft.yaml",
             "run: {dir: run, kind: sft}\nmodel: {path: builtin:tiny}\nsft: {batch_size: 4, epochs: 10}\n"
             "data: {train: rows.jsonl, eval: rows.jsonl, chat_template: false}\n");
  succeed({"train", "sft.yaml"});
  const Terminal console(folder.path(), {"run"});
  const std::string overview = console.shows({"step 20/20", "╭ loss ", "evaluation loss", "tokens/s", "q quit"});
  CHECK_THAT(overview, !ContainsSubstring("reward") && !ContainsSubstring("generator"));
  console.press({"3"});
  console.shows({"records no samples"});
}

TEST_CASE_METHOD(WatchedRun, "the console refuses what it cannot show, before it takes the screen") {
  succeed(tiny({"run.steps=1"}));
  const Result piped = troupe({"console", "run"});
  CHECK((piped.status == 2 && piped.out.empty()));
  CHECK_THAT(piped.err, ContainsSubstring("needs a terminal"));
  Terminal(folder.path(), {"missing"}).shows({"no such folder", "console exited 2"});
}

}  // namespace
}  // namespace troupe::testing
