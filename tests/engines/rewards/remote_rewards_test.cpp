#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <httplib.h>
#include <nlohmann/json.hpp>

#include <array>
#include <atomic>
#include <future>
#include <thread>

#include "engines/rewards/reward.h"
#include "engines/rewards/trial.h"
#include "engines/support/files.h"
#include "engines/support/interrupt.h"
#include "tests/helpers/temp_folder.h"

namespace troupe {
namespace {

using Catch::Matchers::ContainsSubstring;
using Json = nlohmann::json;

const ScoreRequest pair{.prompt = "<user>Q",
                        .label = "7",
                        .responses = {"7", "eight"},
                        .messages = R"([{"role": "user", "content": "Q"}])",
                        .columns = R"({"level": 3})",
                        .prompt_ids = {1, 2},
                        .response_ids = {{7, 0}, {8}},
                        .finishes = {Finish::stop, Finish::length},
                        .step = 4,
                        .evaluation = true};

std::vector<Score> scored(const RewardSettings& settings) {
  return rewards().make(settings.kind, settings)->score(pair);
}

struct CommandFixture {
  testing::TempFolder folder;

  /// Runs `body` for each request.
  [[nodiscard]] RewardSettings shell(const std::string& body) const {
    return {.kind = "command",
            .command = {"sh", "-c", "while read -r line; do " + body + "; done"},
            .folder = folder.path(),
            .retries = 0};
  }

  [[nodiscard]] RewardSettings replying(const std::string& reply) const { return shell("echo '" + reply + "'"); }
};

TEST_CASE_METHOD(CommandFixture, "a command gets the whole row, and gives numbers, verdicts and metrics") {
  const std::vector<Score> scores = scored(shell(R"(echo "$line" > request; echo thinking
      echo '{"scores": [true, {"reward": -0.5, "verdict": "no_answer", "answer": 8, "metrics": {"tests": 2}}]}')"));
  CHECK(Json::parse(read_file(folder / "request")) == Json::parse(R"({"prompt": "<user>Q", "label": "7",
      "messages": [{"role": "user", "content": "Q"}], "columns": {"level": 3}, "responses": ["7", "eight"],
      "finish": ["stop", "length"], "prompt_ids": [1, 2], "response_ids": [[7, 0], [8]], "step": 4, "steps": 0,
      "evaluation": true, "original": {"prompt": "<user>Q"}, "special_tokens": []})"));
  CHECK((scores[0].reward == 1.0 && scores[0].verdict == Verdict::correct));
  CHECK((scores[1].reward == -0.5 && scores[1].verdict == Verdict::no_answer && scores[1].answer == "8"));
  CHECK(scores[1].metrics == std::map<std::string, double>{{"tests", 2}, {"retries", 0}});
}

TEST_CASE_METHOD(CommandFixture, "a failure ends the run or gets the failure reward, and names its cause") {
  const std::vector<std::pair<RewardSettings, std::string>> cases{
      {shell("exit 3"), "exited with status 3"},
      {replying(R"({"error": "no disk"})"), "no disk"},
      {replying(R"({"scores": [1]})"), "1 scores for 2 responses"},
      {replying(R"({"scores": [1, "2"]})"), R"("2" in place of a finite number)"},
      {replying(R"({"scores": [1, {"reward": 1, "metircs": {}}]})"), R"(the unknown key "metircs")"},
      {replying(R"({"scores": [1, 2], "score": 3})"), R"(the unknown key "score")"},
      {replying(R"({"scores": [1, {"score": 1}]})"), R"(a score with "reward")"},
      {replying(R"({"scores": [1, {"reward": 1, "verdict": "fine"}]})"), "in place of a verdict"},
      {replying(R"({"scores": [1, {"error": "too long"}]})"), "too long"},
      {replying(R"({"debug": 1})"), "print to standard error"}};
  for (auto [settings, cause] : cases) {
    CHECK_THROWS_WITH(scored(settings), ContainsSubstring(cause) && ContainsSubstring("failure_reward"));
    settings.failure_reward = -2.0;
    const Score score = scored(settings).at(1);
    CHECK((score.reward == -2.0 && score.verdict == Verdict::grader_error));
    CHECK_THAT(score.error, ContainsSubstring(cause));
    settings.failure_reward.reset();
    settings.abstain_on_failure = true;
    const Score left_out = scored(settings).at(1);
    CHECK((left_out.abstains && left_out.verdict == Verdict::grader_error));
  }
  CHECK_THROWS_AS(try_reward(shell("exit 3"), pair), InputError);
}

TEST_CASE_METHOD(CommandFixture, "null abstains, and a failure reward goes only to the response without a score") {
  RewardSettings settings = replying(R"({"scores": [1, {"reward": null, "texts": {"why": "unsure"}}]})");
  settings.retries = 2;
  std::vector<Score> scores = scored(settings);
  CHECK((scores[0].reward == 1.0 && !scores[0].abstains));
  CHECK((scores[1].abstains && scores[1].verdict == Verdict::abstained && scores[1].metrics.at("retries") == 0));
  CHECK(scores[1].texts.at("why") == "unsure");

  for (const std::string second : {"null", "[]"}) {
    settings = replying(R"({"scores": [1, )" + second + "]}");
    settings.failure_reward = -2.0;
    scores = scored(settings);
    CHECK((scores[0].reward == 1.0 && scores[1].reward == -2.0 && !scores[1].abstains));
  }
}

TEST_CASE_METHOD(CommandFixture, "a sum abstains with a part, unless that part abstains for the whole group") {
  const auto with_exact = [](const RewardSettings& part) {
    return scored({.kind = "sum", .parts = {{.kind = "exact"}, part}});
  };
  std::vector<Score> scores = with_exact(replying(R"({"scores": [null, 2]})"));
  CHECK((scores[0].abstains && scores[0].verdict == Verdict::abstained));
  CHECK((!scores[1].abstains && scores[1].reward == 2.0 && scores[1].verdict == Verdict::wrong));

  const RewardSettings other_task = replying(R"({"scores": [null, null]})");
  scores = with_exact(other_task);
  CHECK((!scores[0].abstains && scores[0].reward == 1.0 && !scores[0].metrics.contains("command")));
  CHECK(scored({.kind = "sum", .parts = {other_task}}).at(0).abstains);

  RewardSettings broken = shell("exit 1");
  broken.abstain_on_failure = true;
  scores = with_exact(broken);
  CHECK((scores[0].abstains && scores[1].abstains && scores[0].verdict == Verdict::grader_error));
}

TEST_CASE_METHOD(CommandFixture, "retries are bounded, restart the child, and keep what was scored") {
  RewardSettings settings = shell(R"(echo >> tries; case $(wc -l < tries) in
      1) echo '{"scores": [1, {"error": "busy"}]}';; 2) exit 1;; *) echo '{"scores": [5, 6]}';; esac)");
  settings.retries = 2;
  const std::vector<Score> scores = scored(settings);
  CHECK((scores[0].reward == 1.0 && scores[1].reward == 6.0 && scores[1].metrics.at("retries") == 2));

  settings = shell("sleep 600");
  settings.retries = 1;
  settings.timeout_seconds = 0.05;
  CHECK_THROWS_WITH(scored(settings), ContainsSubstring("failed 2 times") && ContainsSubstring("did not reply"));
}

TEST_CASE_METHOD(CommandFixture, "groups are scored at once by as many children as allowed, also in a sum") {
  // No child answers until three have started.
  RewardSettings part = shell(R"sh(touch $$.pid; until [ $(ls | wc -l) -ge 3 ]; do sleep 0.01; done
      echo '{"scores": [1, 2]}')sh");
  part.concurrency = 3;
  const auto reward = rewards().make("sum", {.parts = {part, {.kind = "exact"}}});
  CHECK(reward->concurrency() == 3);
  std::vector<std::future<std::vector<Score>>> groups(8);
  for (auto& group : groups) group = std::async(std::launch::async, [&] { return reward->score(pair); });
  for (auto& group : groups) CHECK(group.get().at(0).reward == 2.0);
  CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) == 3);
}

TEST_CASE_METHOD(CommandFixture, "a sum weighs its parts, logs each, and does not hide a failure") {
  RewardSettings judge = replying(R"({"scores": [{"reward": 4, "metrics": {"calls": 2}}, {"error": "down"}]})");
  judge.name = "judge";
  judge.weight = 0.5;
  judge.failure_reward = -6.0;
  const RewardSettings sum{.kind = "sum",
                           .parts = {{.kind = "length", .target = 5, .weight = 10}, {.kind = "exact"}, judge}};
  const std::vector<Score> scores = scored(sum);
  CHECK((scores[0].reward == -8.0 + 1.0 + 2.0 && scores[0].verdict == Verdict::correct));
  CHECK(scores[0].metrics ==
        std::map<std::string, double>{
            {"length", -0.8}, {"exact", 1}, {"judge", 4}, {"judge/calls", 2}, {"judge/retries", 0}});
  CHECK((scores[1].reward == -3.0 && scores[1].verdict == Verdict::grader_error && scores[1].error == "judge: down"));
  CHECK(rewards().make("sum", sum)->label_problem(""));
  CHECK_THROWS_WITH(rewards().make("sum", {.parts = {{}, {}}}), ContainsSubstring("own name"));
}

class Server {
 public:
  explicit Server(const httplib::Server::Handler& handler) {
    server_.Post("/score", handler);
    server_.set_keep_alive_timeout(1);
    settings.url = "http://127.0.0.1:" + std::to_string(server_.bind_to_any_port("127.0.0.1")) + "/score";
    thread_ = std::jthread([this] { server_.listen_after_bind(); });
    server_.wait_until_ready();
  }
  ~Server() { server_.stop(); }

  RewardSettings settings{.kind = "http"};

 private:
  httplib::Server server_;
  std::jthread thread_;
};

TEST_CASE("http posts the group with its token, and retries only transient failures") {
  std::atomic<int> calls = 0;
  Server server([&](const httplib::Request& request, httplib::Response& response) {
    const Json group = Json::parse(request.body);
    response.status = request.get_header_value("Authorization") != "Bearer secret" ? 401 : calls == 0 ? 503 : 200;
    response.set_content(Json{{"scores", {group["columns"]["level"], group["responses"].size()}}}.dump(),
                         "application/json");
    ++calls;
  });
  server.settings.token_env = "TROUPE_TEST_TOKEN";
  CHECK_THROWS_WITH(scored(server.settings), ContainsSubstring("is not set"));
  ::setenv("TROUPE_TEST_TOKEN", "secret", 1);
  const std::vector<Score> scores = scored(server.settings);
  CHECK((scores[0].reward == 3.0 && scores[1].reward == 2.0 && scores[0].metrics.at("retries") == 1));

  server.settings.token_env.clear();
  CHECK_THROWS_WITH(scored(server.settings), ContainsSubstring("HTTP status 401"));
  CHECK(calls == 3);
}

TEST_CASE("an outage is waited out, beyond the retries and for as long as the server asks") {
  std::shared_ptr<Reward> reward;
  std::vector<std::chrono::steady_clock::time_point> calls;
  std::string stall;
  Server server([&](const httplib::Request&, httplib::Response& response) {
    calls.push_back(std::chrono::steady_clock::now());
    response.status = std::array{502, 503, 429, 200}.at(calls.size() - 1);
    if (response.status == 429) response.set_header("Retry-After", "1");
    stall = reward->stall();
    response.set_content(R"({"scores": [1, 2]})", "application/json");
  });
  server.settings.retries = 1;
  reward = rewards().make("sum", {.parts = {server.settings}});
  CHECK(reward->score(pair).at(1).reward == 2.0);
  CHECK(calls.at(3) - calls.at(2) >= std::chrono::seconds(1));
  CHECK_THAT(stall, ContainsSubstring("outage, for up to 600 s: HTTP status 429"));
  CHECK(reward->stall().empty());
}

TEST_CASE("the wait for a server that is gone ends at its limit, or at an interrupt") {
  RewardSettings settings = Server([](const httplib::Request&, httplib::Response&) {}).settings;
  {
    const auto reward = rewards().make("http", settings);
    std::stop_source stop;
    const InterruptScope scope(stop.get_token());
    const std::jthread stopper([&](const std::stop_token& ended) {
      while (reward->stall().empty() && !ended.stop_requested())
        std::this_thread::sleep_for(std::chrono::milliseconds(5));
      stop.request_stop();
    });
    CHECK_THROWS_AS(reward->score(pair), Interrupted);
  }
  settings.outage_seconds = 0.05;
  CHECK_THROWS_WITH(scored(settings), ContainsSubstring("raise its outage_seconds"));
}

TEST_CASE("secrets that a server echoes are masked, wherever the text is cut") {
  std::atomic<int> status = 200;
  Server server([&](const httplib::Request& request, httplib::Response& response) {
    const std::string echo = request.get_header_value("Authorization") + " " + request.get_param_value("sig");
    const Json reply{{"scores", {{{"error", echo}}, {{"reward", 1}, {"answer", echo}, {"texts", {{"seen", echo}}}}}}};
    response.status = status;
    response.set_content(status == 200 ? reply.dump() : std::string(485, '.') + echo, "application/json");
  });
  ::setenv("TROUPE_TEST_GRADER", "invented-bearer", 1);
  server.settings.token_env = "TROUPE_TEST_GRADER";
  server.settings.url += "?sig=invented-query";
  server.settings.retries = 0;
  server.settings.abstain_on_failure = true;
  const std::vector<Score> scores = scored(server.settings);
  for (const std::string& text : {scores[0].error, scores[1].answer, scores[1].texts.at("seen")}) {
    CHECK(text == "Bearer *** ***");
  }
  status = 401;
  CHECK_THAT(scored(server.settings).at(0).error, ContainsSubstring("HTTP status 401") && !ContainsSubstring("invent"));
}

TEST_CASE("http heeds its deadline and an interrupt, and refuses what is not JSON") {
  std::promise<void> release;
  const std::shared_future<void> released = release.get_future();
  Server server([&](const httplib::Request&, httplib::Response& response) {
    released.wait();
    response.set_content("<html>", "text/html");
  });
  server.settings.retries = 0;
  RewardSettings hasty = server.settings;
  hasty.timeout_seconds = 0.05;
  CHECK_THROWS_WITH(scored(hasty), ContainsSubstring("timed out"));
  {
    std::stop_source stop;
    const InterruptScope scope(stop.get_token());
    const std::jthread stopper([&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      stop.request_stop();
    });
    CHECK_THROWS_AS(scored(server.settings), Interrupted);
  }
  release.set_value();
  CHECK_THROWS_WITH(scored(server.settings), ContainsSubstring("'<html>', which is not a JSON object"));
}

}  // namespace
}  // namespace troupe
