// Every later release must read what this writes: add fields, with defaults for reading, but change none.
#include "pipelines/rl/loop_state.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "engines/support/error.h"

namespace troupe {
namespace {

using Json = nlohmann::json;

constexpr int format = 1;
constexpr const char* prompt_count = "data.train's number of prompts";

template <class Enum, std::size_t Count>
struct Names {
  std::array<std::pair<Enum, std::string_view>, Count> pairs;

  [[nodiscard]] std::string write(Enum value) const {
    for (const auto& [known, name] : pairs) {
      if (known == value) return std::string(name);
    }
    throw std::logic_error("a value has no name in checkpoints");
  }

  [[nodiscard]] Enum read(const Json& json) const {
    for (const auto& [known, name] : pairs) {
      if (json.get_ref<const std::string&>() == name) return known;
    }
    throw std::invalid_argument("unknown name " + json.dump());
  }
};

constexpr Names<Finish, 2> finishes{{{{Finish::stop, "stop"}, {Finish::length, "length"}}}};
constexpr Names<GroupState, 3> states{
    {{{GroupState::issued, "issued"}, {GroupState::finished, "finished"}, {GroupState::scored, "scored"}}}};
constexpr Names<Verdict, 7> verdicts{{{{Verdict::scored, "scored"},
                                       {Verdict::correct, "correct"},
                                       {Verdict::wrong, "wrong"},
                                       {Verdict::no_answer, "no_answer"},
                                       {Verdict::unreadable_label, "unreadable_label"},
                                       {Verdict::grader_error, "grader_error"},
                                       {Verdict::abstained, "abstained"}}}};

void require(bool holds, const char* what) {
  if (!holds) throw std::invalid_argument(what);
}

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

Json write_response(const Response& response) {
  Json json{{"tokens", response.tokens},       {"logprob_bits", write_bits(response.logprobs)},
            {"versions", response.versions},   {"kept_ids", response.kept.ids},
            {"kept_ends", response.kept.ends}, {"finish", finishes.write(response.finish)},
            {"text", response.text},           {"mask", response.mask}};
  if (!response.routing.empty()) json["routing"] = write_routing(response.routing);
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

std::int64_t whole(const Json& json, const char* key) {
  return json.at(key).get<std::int64_t>();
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

Json write_group(const LedgerEntry& entry, const Rollout& work) {
  Json json{{"position", entry.ticket.position},  {"step", entry.ticket.step}, {"attempt", 0},
            {"state", states.write(entry.state)}, {"segments", work.segments}, {"round", work.round},
            {"responses", Json::array()},         {"scores", Json::array()}};
  for (const Response& response : work.responses) json["responses"].push_back(write_response(response));
  for (const Score& score : work.scores) json["scores"].push_back(write_score(score));
  for (const Episode& episode : work.episodes) json["episodes"].push_back(write_episode(episode));
  return json;
}

void read_group(const Json& json, std::int64_t samples, RolloutState& rollouts) {
  const Ticket ticket{.position = whole(json, "position"), .step = whole(json, "step")};
  const GroupState state = states.read(json.at("state"));
  Rollout work{.segments = whole(json, "segments"), .round = whole(json, "round")};
  for (const Json& response : json.at("responses")) work.responses.push_back(read_response(response));
  for (const Json& score : json.at("scores")) work.scores.push_back(read_score(score));
  for (const Json& episode : json.value("episodes", Json::array())) work.episodes.push_back(read_episode(episode));

  LedgerRecord& ledger = rollouts.ledger;
  require(ticket.position >= 0 && ticket.position < ledger.next_position && ticket.step > ledger.trained_steps &&
              ticket.step <= ledger.issued_steps && !ledger.untrained.contains(ticket.position),
          "a group is not one that the ledger issued");
  require(work.segments >= 0 && work.round <= ledger.trained_steps, "a group's segments are out of range");
  require(std::ssize(work.responses) == samples || (work.responses.empty() && state == GroupState::issued),
          "a group lacks responses");
  require(work.scores.empty() ? state != GroupState::scored
                              : state != GroupState::issued && std::ssize(work.scores) == samples,
          "a group's scores do not fit its state");
  require(
      work.episodes.empty() || (std::ssize(work.episodes) == samples &&
                                std::ranges::all_of(work.episodes, &Episode::done) == (state != GroupState::issued)),
      "a group's episodes do not fit its state");
  check_branches(work);
  ledger.untrained.emplace(ticket.position, LedgerEntry{ticket, state});
  rollouts.work.emplace(ticket.position, std::move(work));
}

RolloutState read_rollouts(const Json& json, std::int64_t step, const RolloutSettings& rollout) {
  require(whole(json, "step") == step, "it belongs to another step");
  RolloutState rollouts{.ledger = {.next_position = whole(json, "next_position"),
                                   .issued_steps = whole(json, "issued_steps"),
                                   .trained_steps = step}};
  LedgerRecord& ledger = rollouts.ledger;
  for (const Json& group : json.at("groups")) read_group(group, rollout.samples_per_prompt, rollouts);
  for (const Json& filtered : json.at("filtered")) {
    ledger.filtered[whole(filtered, "step")] = {.count = whole(filtered, "count"),
                                                .reward_sum = read_real(filtered.at("reward_sum")),
                                                .abstained = filtered.value("abstained", std::int64_t{0})};
  }

  std::map<std::int64_t, std::int64_t> groups;
  for (const auto& [position, entry] : ledger.untrained) ++groups[entry.ticket.step];
  require(ledger.issued_steps >= step && ledger.next_position / rollout.prompts_per_step >= ledger.issued_steps,
          "the ledger's counts do not add up");
  for (std::int64_t later = step + 1; later <= ledger.issued_steps; ++later) {
    require(groups[later] == rollout.prompts_per_step ||
                (groups[later] < rollout.prompts_per_step && ledger.filtered.contains(later)),
            "a step has the wrong number of groups");
  }
  return rollouts;
}

/// These decide which prompt each position of the ledger stands for.
Json order_of(const RlSettings& settings, std::int64_t prompts) {
  return {{"run.seed", settings.seed},
          {"data.shuffle", settings.shuffle},
          {prompt_count, prompts},
          {"rollout.prompts_per_step", settings.rollout.prompts_per_step},
          {"rollout.samples_per_prompt", settings.rollout.samples_per_prompt}};
}

Json sampling_of(const RlSettings& settings) {
  const RolloutSettings& rollout = settings.rollout;
  const EnvironmentSettings& environment = settings.environment;
  Json json{{"temperature", rollout.sampling.temperature},
            {"top_k", rollout.sampling.top_k},
            {"top_p", rollout.sampling.top_p},
            {"ignore_eos", rollout.sampling.ignore_eos},
            {"stop", rollout.sampling.stop},
            {"max_new_tokens", rollout.max_new_tokens}};
  if (environment.is_on()) {
    json["environment"] = {{"kind", environment.kind},
                           {"options", environment.options},
                           {"max_turns", environment.max_turns},
                           {"max_turn_tokens", environment.max_turn_tokens.value_or(0)},
                           {"use_reward", environment.uses_reward()},
                           {"as_messages", environment.observations == ObservationForm::messages},
                           {"as_text", environment.observations == ObservationForm::text}};
  }
  return json;
}

void check_order(const Json& then, const Json& now) {
  for (const auto& item : now.items()) {
    if (then.at(item.key()) == item.value()) continue;
    throw InputError(item.key() + ": is " + item.value().dump() + ", but was " + then.at(item.key()).dump() +
                     " when the checkpoint was saved; change it back, or start a new run");
  }
}

void start_again(LedgerEntry& entry, Rollout& work) {
  work = {};
  entry.state = GroupState::issued;
}

void forget_unfit_work(RolloutState& rollouts, std::int64_t max_staleness, bool same_sampling) {
  for (auto& [position, entry] : rollouts.ledger.untrained) {
    Rollout& work = rollouts.work.at(position);
    const Version oldest = entry.ticket.step - 1 - max_staleness;
    const auto fits = [&](const Response& response) {
      return std::ranges::all_of(response.versions, [&](Version version) {
        return version >= oldest && version <= rollouts.ledger.trained_steps;
      });
    };
    if (same_sampling && std::ranges::all_of(work.responses, fits) &&
        std::ranges::all_of(work.episodes, fits, &Episode::response))
      continue;
    start_again(entry, work);
  }
}

LoopState read_state(const Json& json, std::int64_t step, const RlSettings& settings,
                     std::optional<std::int64_t> prompts) {
  if (json.at("format") != format) {
    throw InputError("the checkpoint's loop state has format " + json.at("format").dump() +
                     ", which this release cannot read; resume with the release that wrote it, or a later one");
  }
  const Json& order = json.at("order");
  check_order(order, order_of(settings, prompts.value_or(whole(order, prompt_count))));
  const Json& streaks = json.at("streaks");
  LoopState state{.rollouts = read_rollouts(json, step, settings.rollout),
                  .health = {whole(streaks, "policy"), whole(streaks, "critic"), whole(streaks, "flat")},
                  .shell = read_pending_rows(json)};
  forget_unfit_work(state.rollouts, settings.rollout.max_staleness, json.at("sampling") == sampling_of(settings));
  if (const Json& lr = json.at("lr"); !lr.is_null() && read_real(lr.at("configured")) == settings.policy.optimizer.lr) {
    state.shell.steered_lr = read_real(lr.at("steered"));
  }
  return state;
}

[[noreturn]] void refuse_damaged(std::int64_t step, const std::exception& error) {
  throw InputError("the loop state in the checkpoint of step " + std::to_string(step) + " is damaged (" + error.what() +
                   "); move that checkpoint away to resume from the one before");
}

}  // namespace

void RolloutState::forget_scores() {
  for (auto& [position, entry] : ledger.untrained) {
    work.at(position).scores.clear();
    if (entry.state == GroupState::scored) entry.state = GroupState::finished;
  }
}

void RolloutState::forget_responses() {
  for (auto& [position, entry] : ledger.untrained) start_again(entry, work.at(position));
}

std::string write_loop_state(const LoopState& state, const RlSettings& settings, std::int64_t prompts) {
  const LedgerRecord& ledger = state.rollouts.ledger;
  Json json{
      {"format", format},
      {"step", ledger.trained_steps},
      {"order", order_of(settings, prompts)},
      {"sampling", sampling_of(settings)},
      {"next_position", ledger.next_position},
      {"issued_steps", ledger.issued_steps},
      {"groups", Json::array()},
      {"filtered", Json::array()},
      {"streaks", {{"policy", state.health.policy}, {"critic", state.health.critic}, {"flat", state.health.flat}}},
      {"lr", nullptr}};
  for (const auto& [position, entry] : ledger.untrained) {
    json["groups"].push_back(write_group(entry, state.rollouts.work.at(position)));
  }
  for (const auto& [step, groups] : ledger.filtered) {
    json["filtered"].push_back({{"step", step},
                                {"count", groups.count},
                                {"reward_sum", write_real(groups.reward_sum)},
                                {"abstained", groups.abstained}});
  }
  write_pending_rows(state.shell, json);
  if (state.shell.steered_lr)
    json["lr"] = {{"configured", settings.policy.optimizer.lr}, {"steered", *state.shell.steered_lr}};
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

LoopState read_loop_state(const std::string& text, std::int64_t step, const RlSettings& settings,
                          std::optional<std::int64_t> prompts) {
  try {
    return read_state(Json::parse(text), step, settings, prompts);
  } catch (const Json::exception& error) {
    refuse_damaged(step, error);
  } catch (const std::logic_error& error) {
    refuse_damaged(step, error);
  }
}

LoopState resumed_loop_state(const Checkpoint& checkpoint, const RlSettings& settings, std::int64_t prompts,
                             bool has_critic) {
  if (checkpoint.critic.has_value() != has_critic) {
    throw InputError(std::string("algorithm.advantage: the checkpoint was saved ") + (has_critic ? "without" : "with") +
                     " a critic; change it back, or start a new run");
  }
  LoopState state = read_loop_state(checkpoint.loop, checkpoint.step, settings,
                                    checkpoint.lost_rows ? std::nullopt : std::optional(prompts));
  if (checkpoint.environment_changed || checkpoint.lost_rows) state.rollouts.forget_responses();
  if (checkpoint.reward_changed) state.rollouts.forget_scores();
  return state;
}

}  // namespace troupe
