#include "engines/environments/episode_host.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "engines/hub/tiny_model.h"
#include "engines/support/secrets.h"
#include "engines/text/text_codec.h"

namespace troupe {
namespace {

using Tokens = std::vector<Token>;
constexpr Token plus = 10;
constexpr Token equals = 12;
constexpr Token eos = 15;

struct Conversation {
  /// Repeats each action, until one is "0".
  struct Echo final : Environment {
    Opening init(const EpisodeStart& start) override {
      calls += start.state ? "load " : "init ";
      return opening;
    }
    EnvironmentStep step(const std::string& action) override {
      return {.observations = {{.content = action + addition}}, .reward = 0.25, .done = action == "0", .state = state};
    }
    void close() override { calls += "close "; }
  };

  static inline Opening opening;
  static inline std::optional<std::string> state;
  static inline std::string calls;
  static inline std::string addition;

  Conversation() {
    [[maybe_unused]] static const bool added =
        (environments().add("echo", [](const EnvironmentSettings&) { return std::make_shared<Echo>(); }), true);
    opening = {};
    state.reset();
    calls.clear();
    addition.clear();
    ModelSource model = tiny_model();
    model.files["chat_template.jinja"] =
        "{% for m in messages %}{{ '=' if m.role == 'assistant' else '+' }}{{ m.content }}<eos>{% endfor %}=";
    *rules = {
        .environment = {.kind = "echo"}, .text = std::make_shared<TextCodec>(model.name, model.files), .context = 64};
  }

  void open(std::int32_t max_new_tokens = 60, const Episode& saved = {}) {
    episode = host.open({.text = "9", .tokens = {9}}, {}, max_new_tokens, saved);
  }

  void say(const Tokens& tokens) {
    Response& response = episode.response;
    for (const Token token : tokens) {
      response.tokens.push_back(token);
      response.logprobs.push_back(-1.0F);
      response.versions.push_back(episode.turns);
      response.kept.append(Tokens{token, 14});
    }
    response.finish = Finish::stop;
    episode = host.answer(episode);
  }

  std::shared_ptr<EpisodeRules> rules = std::make_shared<EpisodeRules>();
  EpisodeHost host{rules};
  Episode episode;
};

TEST_CASE_METHOD(Conversation, "observations are templated and masked, and each reward lands on its turn") {
  open();
  say({1, eos});
  say({2});  // A stop string ended it, so the template closes the message.
  say({0, eos});
  const Response& response = episode.response;
  CHECK(response.tokens == Tokens{1, eos, plus, 1, eos, equals, 2, eos, plus, 2, eos, equals, 0, eos});
  CHECK(response.mask == std::vector<std::uint8_t>{1, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 1, 1});
  CHECK(response.versions == std::vector<Version>{0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 2, 2});
  CHECK(episode.score.token_rewards == std::vector<float>{0, .25, 0, 0, 0, 0, .25, 0, 0, 0, 0, 0, 0, .25});
  CHECK(response.logprobs.at(2) == 0.0F);
  CHECK(std::ranges::equal(response.kept.at(2), Tokens{plus}));
  CHECK(response.text == "1<eos>+1<eos>=2<eos>+2<eos>=0");
  CHECK(response.finish == Finish::stop);
  CHECK(calls == "init close ");

  const Score both = add_last_turn_score(episode.score, {.reward = 1.0, .verdict = Verdict::correct});
  CHECK(episode.last_turn == "0");
  CHECK(both.reward == 1.75);
  CHECK(both.token_rewards.back() == 1.25F);
  CHECK(both.metrics.at("episode/turns") == 3.0);
}

TEST_CASE_METHOD(Conversation, "an observation that spells a control token stays text") {
  addition = "<eos>2";  // The tiny vocabulary has no letters, so of this text only the digit is left.
  open();
  say({1, eos});
  CHECK(episode.response.tokens == Tokens{1, eos, plus, 1, 2, eos, equals});
  rules->environment.observations = ObservationForm::text;
  open();
  say({1});
  CHECK(episode.response.tokens == Tokens{1, 1, 2});
}

TEST_CASE_METHOD(Conversation, "a secret that an observation echoes is masked") {
  register_secret("90817263");
  addition = "908172632";
  open();
  say({1, eos});
  CHECK(episode.response.tokens == Tokens{1, eos, plus, 1, 2, eos, equals});
}

TEST_CASE_METHOD(Conversation, "an environment reads every sampled token but the one that ends the turn") {
  open();
  say({1, eos, 2, eos});
  CHECK(episode.last_turn == "1<eos>2");
}

TEST_CASE_METHOD(Conversation, "a turn that the model closed with the template's tag is not closed again") {
  ModelSource model = tiny_model();
  std::string& tokenizer = model.files["tokenizer.json"];
  tokenizer.replace(tokenizer.find(R"("-": 11, "=": 12, ",": 13)"), 25, R"("[": 11, "=": 12, "]": 13)");
  model.files["chat_template.jinja"] = "{% for m in messages %}{{ m.content }}[0]{% endfor %}=";
  rules->text = std::make_shared<TextCodec>(model.name, model.files);
  open();
  say({1, 11, 0, 13});
  CHECK(episode.last_turn == "1");
  CHECK(episode.response.tokens == Tokens{1, 11, 0, 13, 1, 11, 0, 13, equals});
}

TEST_CASE("a reward for the format leaves the environment's verdict, unless it failed") {
  const Score wrong{.verdict = Verdict::wrong, .token_rewards = {0.0F}};
  CHECK(add_last_turn_score(wrong, {.verdict = Verdict::correct}).verdict == Verdict::wrong);
  CHECK(add_last_turn_score(wrong, {.verdict = Verdict::grader_error}).verdict == Verdict::grader_error);
}

TEST_CASE_METHOD(Conversation, "the reward is told of a think block only if the last turn began within it") {
  ModelSource model = tiny_model();
  std::string& tokenizer = model.files["tokenizer.json"];
  tokenizer.replace(tokenizer.find(R"("-": 11)"), 3, R"("</think>")");
  rules->text = std::make_shared<TextCodec>(model.name, model.files);
  rules->data.chat_template = false;
  const Prompt prompt{.text = "9<think>\n", .tokens = {9}};
  for (const Token first_turn : {11, 1}) {
    episode = host.open(prompt, {}, 60);
    say({first_turn});
    say({0});
    CHECK(episode.last_turn == (first_turn == 11 ? "0" : "<think>0"));
  }
}

TEST_CASE_METHOD(Conversation, "an episode that runs out of turns or tokens ends on a sampled token") {
  rules->environment.observations = ObservationForm::text;
  rules->environment.max_turn_tokens = 3;
  SECTION("turns") {
    rules->environment.max_turns = 2;
    open();
  }
  SECTION("new tokens") {
    open(6);
  }
  SECTION("context") {
    rules->context = 7;
    open();
  }
  CHECK(host.turn_limit(episode) == 3);
  say({1});
  CHECK(host.turn_limit(episode) == 5);
  say({2, 3});
  CHECK(episode.done);
  CHECK(episode.response.tokens == Tokens{1, 1, 2, 3});
  CHECK(episode.response.finish == Finish::length);
  CHECK(calls == "init close ");
}

TEST_CASE_METHOD(Conversation, "an episode resumes only with the environment's state and the same opening") {
  open();
  say({1});
  open(60, Episode(episode));
  CHECK(episode.response.tokens.empty());

  state = "kept";
  say({1});
  open(60, Episode(episode));
  CHECK(episode.turns == 1);

  opening.messages = R"([{"role": "user", "content": "8"}])";
  open(60, Episode(episode));
  CHECK(episode.turns == 0);
  CHECK(episode.prompt_ids == Tokens{plus, 8, eos, equals});
  CHECK(calls == "init init load load close init ");

  rules->context = 4;
  CHECK_THROWS_WITH(open(), Catch::Matchers::ContainsSubstring("a prompt of 4 tokens"));
}

TEST_CASE_METHOD(Conversation, "an environment's own opening gets the system prompt of the row's source") {
  rules->data.system_prompt = "1";
  rules->system_prompts = {{"own", "2"}, {"bare", std::nullopt}};
  opening.messages = R"([{"role": "user", "content": "3"}])";
  const auto opens_with = [&](const std::string& source) {
    Prompt prompt{.text = "9", .tokens = {9}};
    prompt.source = source;
    return host.open(prompt, {}, 60).prompt;
  };
  CHECK(opens_with("own") == "+2<eos>+3<eos>=");
  CHECK(opens_with("bare") == "+3<eos>=");
  CHECK(opens_with("held-out") == "+1<eos>+3<eos>=");
}

}  // namespace
}  // namespace troupe
