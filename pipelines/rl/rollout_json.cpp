// Every later release must read what this writes: add fields, with defaults for reading, but change none.
#include "pipelines/rl/rollout_json.h"

#include <algorithm>
#include <bit>

#include "pipelines/driver/shell_state.h"
#include "pipelines/rl/json_fields.h"

namespace troupe {
namespace {

using loop_json::Json;
using loop_json::Names;
using loop_json::require;
using loop_json::whole;

constexpr Names<Finish, 2> finishes{{{{Finish::stop, "stop"}, {Finish::length, "length"}}}};
constexpr Names<Verdict, 7> verdicts{{{{Verdict::scored, "scored"},
                                       {Verdict::correct, "correct"},
                                       {Verdict::wrong, "wrong"},
                                       {Verdict::no_answer, "no_answer"},
                                       {Verdict::unreadable_label, "unreadable_label"},
                                       {Verdict::grader_error, "grader_error"},
                                       {Verdict::abstained, "abstained"}}}};

Json write_bits(const std::vector<float>& values) {
  Json json = Json::array();
  for (const float value : values) json.push_back(std::bit_cast<std::uint32_t>(value));
  return json;
}

std::vector<float> read_bits(const Json& json) {
  std::vector<float> values;
  values.reserve(json.size());
  for (const Json& bits : json) values.push_back(std::bit_cast<float>(bits.get<std::uint32_t>()));
  return values;
}

/// A mixture has hundreds of experts a token, which as JSON numbers would take many times their size in memory. So each
/// is three digits in base 64, the lowest first, written with the characters from '0' on.
constexpr int expert_digits = 3;
constexpr unsigned digit_bits = 6;

Json write_routing(const Routing& routing) {
  std::string digits;
  digits.reserve(expert_digits * routing.experts.size());
  for (unsigned expert : routing.experts) {
    for (int digit = 0; digit < expert_digits; ++digit, expert >>= digit_bits) {
      digits.push_back(static_cast<char>('0' + expert % (1U << digit_bits)));
    }
  }
  return {{"width", routing.width}, {"experts", std::move(digits)}};
}

Routing read_routing(const Json& json) {
  Routing routing{.width = json.at("width").get<std::int32_t>()};
  const auto& digits = json.at("experts").get_ref<const std::string&>();
  require(routing.width > 0 && std::ssize(digits) % (std::int64_t{expert_digits} * routing.width) == 0,
          "a response's routing is not whole tokens");
  for (std::size_t first = 0; first < digits.size(); first += expert_digits) {
    unsigned expert = 0;
    for (int digit = expert_digits - 1; digit >= 0; --digit) {
      expert = (expert << digit_bits) + static_cast<unsigned>(digits[first + digit] - '0');
    }
    routing.experts.push_back(static_cast<std::uint16_t>(expert));
  }
  return routing;
}

Json write_likeliest(const Likeliest& likeliest) {
  return {{"width", likeliest.width}, {"ids", likeliest.ids}, {"logprob_bits", write_bits(likeliest.logprobs)}};
}

Likeliest read_likeliest(const Json& json) {
  Likeliest likeliest{.width = json.at("width").get<std::int32_t>(),
                      .ids = json.at("ids").get<std::vector<Token>>(),
                      .logprobs = read_bits(json.at("logprob_bits"))};
  require(likeliest.width >= 0 && likeliest.is_rectangular(), "a response's likeliest ids are not whole positions");
  return likeliest;
}

Json write_response(const Response& response) {
  Json json{{"tokens", response.tokens},       {"logprob_bits", write_bits(response.logprobs)},
            {"versions", response.versions},   {"kept_ids", response.kept.ids},
            {"kept_ends", response.kept.ends}, {"finish", finishes.write(response.finish)},
            {"text", response.text},           {"mask", response.mask}};
  if (!response.routing.empty()) json["routing"] = write_routing(response.routing);
  if (!response.likeliest.empty()) json["likeliest"] = write_likeliest(response.likeliest);
  return json;
}

Response read_response(const Json& json) {
  Response response{.logprobs = read_bits(json.at("logprob_bits")), .finish = finishes.read(json.at("finish"))};
  json.at("tokens").get_to(response.tokens);
  json.at("versions").get_to(response.versions);
  json.at("kept_ids").get_to(response.kept.ids);
  json.at("kept_ends").get_to(response.kept.ends);
  json.at("text").get_to(response.text);
  json.at("mask").get_to(response.mask);
  if (json.contains("routing")) response.routing = read_routing(json.at("routing"));
  if (json.contains("likeliest")) response.likeliest = read_likeliest(json.at("likeliest"));
  const std::size_t tokens = response.tokens.size();
  const std::vector<std::int32_t>& ends = response.kept.ends;
  require(response.logprobs.size() == tokens && response.versions.size() == tokens &&
              (response.mask.empty() || response.mask.size() == tokens),
          "a response's lists differ in length");
  require(ends.empty() || (ends.size() == tokens && ends.front() > 0 && std::ranges::is_sorted(ends) &&
                           ends.back() == std::ssize(response.kept.ids)),
          "a response's kept ids do not fit its tokens");
  return response;
}

Json write_score(const Score& score) {
  return {{"reward", write_real(score.reward)},
          {"verdict", verdicts.write(score.verdict)},
          {"answer", score.answer},
          {"metrics", write_metrics(score.metrics)},
          {"error", score.error},
          {"token_reward_bits", write_bits(score.token_rewards)},
          {"texts", score.texts},
          {"abstains", score.abstains}};
}

Score read_score(const Json& json) {
  return {.reward = read_real(json.at("reward")),
          .verdict = verdicts.read(json.at("verdict")),
          .answer = json.at("answer").get<std::string>(),
          .metrics = read_metrics(json.at("metrics")),
          .error = json.at("error").get<std::string>(),
          .token_rewards = read_bits(json.at("token_reward_bits")),
          .texts = json.value("texts", Score().texts),
          .abstains = json.value("abstains", false)};
}

Json write_branch(const Branch& branch) {
  Json json{{"prompt_ids", branch.prompt_ids}, {"tokens", branch.tokens}};
  if (!branch.routing.empty()) json["routing"] = write_routing(branch.routing);
  return json;
}

Branch read_branch(const Json& json) {
  Branch branch{.prompt_ids = json.at("prompt_ids").get<std::vector<Token>>(), .tokens = whole(json, "tokens")};
  if (json.contains("routing")) branch.routing = read_routing(json.at("routing"));
  return branch;
}

/// Once all of a group's episodes are done, its responses are no longer theirs.
void check_branches(const Rollout& work) {
  for (std::size_t index = 0; index < work.episodes.size(); ++index) {
    const Episode& episode = work.episodes[index];
    std::int64_t left = std::ssize((work.responses.empty() ? episode.response : work.responses.at(index)).tokens);
    for (const Branch& branch : episode.branches) {
      require(branch.tokens > 0 && branch.tokens <= left, "a branch is out of range");
      left -= branch.tokens;
    }
    require(episode.branches.empty() || left == 0, "an episode's branches do not fit its tokens");
  }
}

Json write_episode(const Episode& episode) {
  Json json{{"prompt", episode.prompt},
            {"prompt_ids", episode.prompt_ids},
            {"response", write_response(episode.response)},
            {"score", write_score(episode.score)},
            {"turns", episode.turns},
            {"turn_start", episode.turn_start},
            {"state", episode.state ? Json(*episode.state) : Json()},
            {"last_turn", episode.last_turn},
            {"done", episode.done}};
  for (const Turn& turn : episode.turn_texts) {
    json["turn_texts"].push_back({{"branch", turn.branch}, {"given", turn.given}, {"sampled", turn.sampled}});
  }
  for (const Branch& branch : episode.branches) json["branches"].push_back(write_branch(branch));
  return json;
}

Episode read_episode(const Json& json) {
  Episode episode{.prompt = json.at("prompt").get<std::string>(),
                  .prompt_ids = json.at("prompt_ids").get<std::vector<Token>>(),
                  .response = read_response(json.at("response")),
                  .score = read_score(json.at("score")),
                  .turns = whole(json, "turns"),
                  .turn_start = whole(json, "turn_start"),
                  .last_turn = json.at("last_turn").get<std::string>(),
                  .done = json.at("done").get<bool>()};
  if (const Json& state = json.at("state"); !state.is_null()) episode.state = state.get<std::string>();
  for (const Json& turn : json.value("turn_texts", Json::array())) {
    episode.turn_texts.push_back({.branch = whole(turn, "branch"),
                                  .given = turn.at("given").get<std::string>(),
                                  .sampled = turn.at("sampled").get<std::string>()});
  }
  for (const Json& branch : json.value("branches", Json::array())) episode.branches.push_back(read_branch(branch));
  const bool is_agents = !episode.branches.empty() || episode.score.abstains;
  require(episode.done
              ? is_agents || episode.score.verdict == Verdict::grader_error || !episode.score.token_rewards.empty()
              : episode.turn_start >= 0 && episode.turn_start <= std::ssize(episode.response.tokens),
          "an episode's turns do not fit its tokens");
  return episode;
}

}  // namespace

Json write_rollout(const Rollout& work) {
  Json json{
      {"segments", work.segments}, {"round", work.round}, {"responses", Json::array()}, {"scores", Json::array()}};
  for (const Response& response : work.responses) json["responses"].push_back(write_response(response));
  for (const Score& score : work.scores) json["scores"].push_back(write_score(score));
  for (const Episode& episode : work.episodes) json["episodes"].push_back(write_episode(episode));
  for (const auto& [logprobs, likeliest] : work.teacher) {
    json["teacher"].push_back({{"logprob_bits", write_bits(logprobs)}, {"likeliest", write_likeliest(likeliest)}});
  }
  return json;
}

Rollout read_rollout(const Json& json) {
  Rollout work{.segments = whole(json, "segments"), .round = whole(json, "round")};
  for (const Json& response : json.at("responses")) work.responses.push_back(read_response(response));
  for (const Json& score : json.at("scores")) work.scores.push_back(read_score(score));
  for (const Json& episode : json.value("episodes", Json::array())) work.episodes.push_back(read_episode(episode));
  for (const Json& own : json.value("teacher", Json::array())) {
    work.teacher.push_back({read_bits(own.at("logprob_bits")), read_likeliest(own.at("likeliest"))});
  }
  const auto fit = [](const TeacherScores& own, const Response& response) {
    return own.logprobs.size() == response.tokens.size();
  };
  require(work.teacher.empty() || std::ranges::equal(work.teacher, work.responses, fit),
          "the teacher's scores do not fit the responses");
  check_branches(work);
  return work;
}

}  // namespace troupe
