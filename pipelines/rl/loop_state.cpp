// Every later release must read what this writes: add fields, with defaults for reading, but change none.
#include "pipelines/rl/loop_state.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "engines/support/error.h"
#include "pipelines/rl/json_fields.h"
#include "pipelines/rl/rollout_json.h"

namespace troupe {
namespace {

using loop_json::Json;
using loop_json::Names;
using loop_json::require;
using loop_json::whole;

constexpr int format = 1;
constexpr const char* prompt_count = "data.train's number of prompts";

constexpr Names<GroupState, 3> states{
    {{{GroupState::issued, "issued"}, {GroupState::finished, "finished"}, {GroupState::scored, "scored"}}}};

Json write_group(const LedgerEntry& entry, const Rollout& work) {
  Json json = write_rollout(work);
  json.update({{"position", entry.ticket.position},
               {"step", entry.ticket.step},
               {"attempt", 0},  // Format 1 requires it.
               {"state", states.write(entry.state)}});
  return json;
}

void read_group(const Json& json, std::int64_t samples, RolloutState& rollouts) {
  const Ticket ticket{.position = whole(json, "position"), .step = whole(json, "step")};
  const GroupState state = states.read(json.at("state"));
  Rollout work = read_rollout(json);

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
  ledger.untrained.emplace(ticket.position, LedgerEntry{ticket, state});
  rollouts.work.emplace(ticket.position, std::move(work));
}

Json write_solved(const SolvedPrompts& solved) {
  Json recent = Json::array();
  for (const auto& [step, groups] : solved.recent) {
    for (const auto [epoch, row] : groups) recent.push_back({{"step", step}, {"epoch", epoch}, {"row", row}});
  }
  return {{"epochs", solved.epochs}, {"recent", std::move(recent)}, {"skipped", solved.skipped}};
}

SolvedPrompts read_solved(const Json& json) {
  SolvedPrompts solved{.skipped = whole(json, "skipped")};
  json.at("epochs").get_to(solved.epochs);
  for (const Json& group : json.at("recent")) {
    solved.recent[whole(group, "step")].push_back({.epoch = whole(group, "epoch"), .row = whole(group, "row")});
  }
  return solved;
}

RolloutState read_rollouts(const Json& json, std::int64_t step, const RolloutSettings& rollout) {
  require(whole(json, "step") == step, "it belongs to another step");
  RolloutState rollouts{.ledger = {.next_position = whole(json, "next_position"),
                                   .issued_steps = whole(json, "issued_steps"),
                                   .trained_steps = step}};
  LedgerRecord& ledger = rollouts.ledger;
  if (json.contains("solved")) ledger.solved = read_solved(json.at("solved"));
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
  if (!ledger.solved.epochs.empty() || !ledger.solved.recent.empty()) json["solved"] = write_solved(ledger.solved);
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
