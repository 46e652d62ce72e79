#include "pipelines/rl/rollout_scheduler.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "actors/runtime/role_error.h"
#include "engines/support/error.h"
#include "engines/support/plural.h"
#include "engines/support/random.h"
#include "pipelines/rl/episodes.h"
#include "pipelines/rl/rollout.h"

namespace troupe {
namespace {

/// Evaluations and episodes have the odd ids.
std::uint64_t id_of(std::int64_t position) {
  return 2 * static_cast<std::uint64_t>(position);
}

/// Each change of version repeats a response's prefill, so there are few segments. Equal segments shorten the tail of a
/// round, when only the longest responses are left.
std::int64_t segment_tokens(const RolloutSettings& rollout) {
  constexpr std::int32_t short_response = 256;
  const std::int64_t segments =
      1 + std::min<std::int64_t>(rollout.max_staleness, rollout.max_new_tokens > short_response ? 2 : 1);
  return (rollout.max_new_tokens + segments - 1) / segments;
}

std::size_t tokens_of(const std::vector<Response>& responses) {
  std::size_t tokens = 0;
  for (const Response& response : responses) tokens += response.tokens.size();
  return tokens;
}

/// Whether `sampled` is the episode's response, with more of the turn under way.
bool extends_turn(const Response& sampled, const Episode& episode) {
  const std::vector<Token>& known = episode.response.tokens;
  return !episode.done && !episode.prompt_ids.empty() && sampled.tokens.size() > known.size() &&
         std::equal(known.begin(), known.end(), sampled.tokens.begin()) &&
         std::ranges::count(sampled.mask, 0) == std::ranges::count(episode.response.mask, 0);
}

/// Adds the generator's half-generated responses, unless weights newer than `state` had a part in them.
void add_partial_groups(RolloutState& state, PartialGroups partial) {
  const auto is_newer = [&](const Response& response) {
    return !response.versions.empty() && response.versions.back() > state.ledger.trained_steps;
  };
  std::map<std::uint64_t, Episode*> episodes;
  for (auto& [position, work] : state.work) {
    for (std::size_t sample = 0; sample < work.episodes.size(); ++sample) {
      episodes[Episodes::id_of(id_of(position), sample)] = &work.episodes[sample];
    }
  }
  for (SampledGroup& group : partial.groups) {
    if (const auto episode = episodes.find(group.id); episode != episodes.end()) {
      Response& turn = group.responses.at(0);
      if (extends_turn(turn, *episode->second) && !is_newer(turn)) episode->second->response = std::move(turn);
      continue;
    }
    const auto position = static_cast<std::int64_t>(group.id / 2);
    const auto entry = state.ledger.untrained.find(position);
    if (group.id != id_of(position) || entry == state.ledger.untrained.end()) continue;
    std::vector<Response>& known = state.work.at(position).responses;
    if (entry->second.state == GroupState::issued && tokens_of(group.responses) > tokens_of(known) &&
        std::ranges::none_of(group.responses, is_newer)) {
      known = std::move(group.responses);
    }
  }
}

/// Where a reward gives no verdict, 1 is taken to be the most that it gives.
bool is_right(const Score& score) {
  return score.verdict == Verdict::correct || (score.verdict == Verdict::scored && score.reward >= 1.0);
}

}  // namespace

RolloutScheduler::RolloutScheduler(const RlSettings& settings, std::shared_ptr<const PromptSource> prompts,
                                   RollOut roll_out, std::shared_ptr<const Episodes> episodes)
    : settings_(settings),
      prompts_(std::move(prompts)),
      roll_out_(std::move(roll_out)),
      episodes_(std::move(episodes)),
      ledger_({.rows = static_cast<std::int64_t>(prompts_->size()),
               .seed = settings.seed,
               .shuffle = settings.shuffle,
               .sources = prompts_->shares()},
              settings.rollout.prompts_per_step, settings.rollout.skip_solved) {
  if (prompt_count() == 0) throw InputError("data.train: has no prompts; add some");
}

void RolloutScheduler::restore(RolloutState state) {
  ledger_.restore(std::move(state.ledger));
  for (const auto& [position, entry] : ledger_.record().untrained)
    add(entry.ticket, std::move(state.work.at(position)));
}

void RolloutScheduler::issue(const WeightSnapshot& weights) {
  if (settings_.deterministic && round_.version >= 0) {
    next_round_ = weights;
  } else {
    open(weights);
  }
  advance();
}

Task<> RolloutScheduler::settle() {
  while (next_round_) co_await changed_;
  co_return {};
}

Task<ScoredGroups> RolloutScheduler::take(std::int64_t step) {
  const Stopwatch waiting;
  const std::int64_t least = settings_.shares_device ? settings_.rollout.prompts_per_step : 1;
  awaited_step_ = step;
  ScoredGroups taken;
  while (std::ssize(taken) < least) {
    const ScoredGroups more = ready(step);
    for (const IssuedGroup* group : more) untaken_.at(step).erase(group->ticket.position);
    taken.insert(taken.end(), more.begin(), more.end());
    if (!more.empty()) continue;
    check_filtered(step);
    time_reward_wait();
    co_await changed_;
  }
  awaited_step_.reset();
  time_reward_wait();
  take_seconds_ += waiting.seconds();
  co_return taken;
}

void RolloutScheduler::mark_trained(std::int64_t step, Metrics& metrics) {
  if (settings_.rollout.filter_uniform) {
    const FilteredGroups filtered = ledger_.filtered(step);
    metrics["groups/filtered"] = static_cast<double>(filtered.count);
    if (filtered.abstained > 0) metrics["groups/filtered_abstained"] = static_cast<double>(filtered.abstained);
    if (const auto reward = filtered.mean_reward()) metrics["groups/filtered_reward"] = *reward;
  }
  if (settings_.rollout.skip_solved > 0)
    metrics["groups/skipped_total"] = static_cast<double>(ledger_.record().solved.skipped);
  ledger_.train(step);
  untaken_.erase(step);
  std::erase_if(groups_, [step](const auto& entry) { return entry.second.ticket.step == step; });
  metrics["time/trainer_idle"] += std::exchange(take_seconds_, 0.0);
  metrics["time/reward_wait"] = std::exchange(reward_wait_seconds_, 0.0);
}

RolloutState RolloutScheduler::state() const {
  RolloutState state{.ledger = ledger_.record()};
  for (const auto& [position, group] : groups_) state.work.emplace(position, group.rollout);
  return state;
}

Task<RolloutState> RolloutScheduler::capture(Roles& roles, std::int64_t step) const {
  RolloutState captured = state();
  PartialGroups partial = co_await roles.partial_groups();
  // Groups that finished meanwhile are in neither `captured` nor `partial`, so the state is read again if it is still
  // of the same step.
  if (ledger_.record().trained_steps == step) captured = state();
  add_partial_groups(captured, std::move(partial));
  co_return captured;
}

std::string RolloutScheduler::awaited() const {
  if (!awaited_step_ && !next_round_) return "";
  std::int64_t sampling = 0;
  std::int64_t scoring = 0;
  for (const auto& [position, group] : groups_) {
    const bool holds_up_round = next_round_ || filters_in_order();
    if (!holds_up_round && group.ticket.step != awaited_step_) continue;
    sampling += group.holder == Holder::generator ? 1 : 0;
    scoring += group.holder == Holder::reward ? 1 : 0;
  }
  const std::string which = next_round_ || filters_in_order() ? fmt::format("under version {}", round_.version)
                                                              : fmt::format("of step {}", *awaited_step_);
  const char* const scorer = !settings_.distill ? "reward" : settings_.has_reward ? "teacher or the reward" : "teacher";
  if (sampling == 0) return fmt::format("{} {} from the {}", plural(scoring, "group"), which, scorer);
  const std::int64_t calls = episodes_ ? episodes_->calls() : 0;
  return fmt::format("{} {} from the generator{}{}", plural(sampling, "group"), which,
                     calls > 0 ? fmt::format(" and the environment (unanswered calls: {})", calls) : "",
                     scoring > 0 ? fmt::format(" and {} from the {}", scoring, scorer) : "");
}

void RolloutScheduler::open(const WeightSnapshot& weights) {
  round_ = settings_.deterministic ? weights : WeightSnapshot{.version = weights.version};
  worked_off_ = 0;
  early_scored_ = 0;
  const std::int64_t next_step = weights.version + 1;
  const std::int64_t last_step = next_step + std::min(settings_.rollout.max_staleness, settings_.steps - next_step);
  for (const Ticket& ticket : ledger_.issue_through(last_step)) add(ticket);
  // A resumed run may hold groups beyond `last_step`. They wait, so that no prompt is skipped.
  for (const auto& [position, entry] : ledger_.record().untrained) {
    if (entry.ticket.step <= last_step) send(entry.ticket);
  }
  for (const auto& [step, filtered] : ledger_.record().filtered) {
    if (step <= last_step) refill(step);
  }
}

void RolloutScheduler::add(const Ticket& ticket, Rollout rollout) {
  const GroupState state = ledger_.record().untrained.at(ticket.position).state;
  // Only groups that wait to be filtered in order are finished and yet have scores.
  if (state == GroupState::finished && !filters_in_order()) rollout.scores.clear();
  if (state == GroupState::scored) untaken_[ticket.step].insert(ticket.position);
  groups_.emplace(
      ticket.position,
      IssuedGroup{.ticket = ticket, .prompt = prompts_->at(ticket.group.row), .rollout = std::move(rollout)});
}

void RolloutScheduler::send(const Ticket& ticket) {
  const IssuedGroup& group = groups_.at(ticket.position);
  if (group.holder != Holder::scheduler || !group.rollout.scores.empty()) return;
  if (ledger_.record().untrained.at(ticket.position).state == GroupState::finished) {
    hand_to(Holder::reward, ticket);
  } else if (!settings_.deterministic || group.rollout.round < round_.version) {
    hand_to(Holder::generator, ticket);
  }
}

void RolloutScheduler::hand_to(Holder holder, const Ticket& ticket) {
  IssuedGroup& group = groups_.at(ticket.position);
  group.holder = holder;
  roll_out_(group);
}

GenerateRequest RolloutScheduler::request_for(const IssuedGroup& group) const {
  const RolloutSettings& rollout = settings_.rollout;
  const Ticket& ticket = group.ticket;
  GenerateRequest request{.sample = {.id = id_of(ticket.position),
                                     .priority = ticket.step,
                                     .sampling = rollout.sampling,
                                     .record_routing = settings_.algorithm.routing_replay.value_or(true),
                                     .record_likeliest = settings_.algorithm.centred_tokens},
                          .min_version = std::max<Version>(0, ticket.step - 1 - rollout.max_staleness)};
  if (settings_.deterministic) {
    request.min_version = round_.version;
    request.pinned = round_;
  }
  const auto epoch = static_cast<std::uint64_t>(ticket.group.epoch);
  const auto row = static_cast<std::uint64_t>(ticket.group.row);
  const std::vector<Response>& begun = group.rollout.responses;
  request.sample.draws.reserve(rollout.samples_per_prompt);
  for (std::uint64_t index = 0; std::cmp_less(index, rollout.samples_per_prompt); ++index) {
    request.sample.draws.push_back({.seed = random_bits({settings_.seed, epoch, row, index}),
                                    .max_new_tokens = token_limit(ticket),
                                    .begun = begun.empty() ? Response{} : begun[index]});
  }
  return request;
}

bool RolloutScheduler::on_sampled(IssuedGroup& group) {
  const std::int32_t limit = token_limit(group.ticket);
  const auto was_cut = [limit](const Response& response) {
    return response.finish == Finish::length && std::ssize(response.tokens) >= limit;
  };
  const bool finished =
      limit >= settings_.rollout.max_new_tokens || std::ranges::none_of(group.rollout.responses, was_cut);
  if (settings_.deterministic) {
    ++group.rollout.segments;
    group.rollout.round = round_.version;
  }
  if (finished) ledger_.finish(group.ticket);
  group.holder = finished ? Holder::reward : Holder::scheduler;
  advance();
  return finished;
}

void RolloutScheduler::on_scored(IssuedGroup& group) {
  group.holder = Holder::scheduler;
  for (const Score& given : group.rollout.scores) {
    if (given.verdict != Verdict::grader_error) continue;
    grader_errors_.add(given.error.empty() ? "none was given" : given.error);
  }
  if (!filters_in_order()) keep_or_filter(group.ticket);
  advance();
}

void RolloutScheduler::keep_or_filter(Ticket ticket) {
  const std::vector<Score>& scores = groups_.at(ticket.position).rollout.scores;
  if (std::ranges::all_of(scores, is_right)) ledger_.note_solved(ticket);
  const auto first = std::ranges::find(scores, false, &Score::abstains);
  const auto like_first = [&](const Score& other) { return other.abstains || other.reward == first->reward; };
  if (!settings_.rollout.filter_uniform || !std::ranges::all_of(scores, like_first)) {
    ledger_.score(ticket);
    untaken_[ticket.step].insert(ticket.position);
  } else {
    ledger_.filter(ticket, first == scores.end() ? std::nullopt : std::optional(first->reward));
    groups_.erase(ticket.position);
    refill(ticket.step);
  }
}

void RolloutScheduler::refill(std::int64_t step) {
  while (may_filter_more(step) && ledger_.counts(step).in_flight() < settings_.rollout.prompts_per_step) {
    const Ticket ticket = ledger_.replace(step);
    add(ticket);
    hand_to(Holder::generator, ticket);
  }
}

/// Returns whether the round has no work left. It filters in the ledger's order, since that decides which prompt goes
/// to which step.
bool RolloutScheduler::work_off_round() {
  for (auto group = groups_.lower_bound(worked_off_); group != groups_.end();) {
    const std::int64_t position = worked_off_ = group->first;
    const Holder holder = group->second.holder;
    if (holder == Holder::generator || (holder == Holder::reward && filters_in_order())) return false;
    const LedgerEntry& entry = ledger_.record().untrained.at(position);
    if (entry.state == GroupState::finished && !group->second.rollout.scores.empty() &&
        entry.ticket.step <= settings_.steps) {
      keep_or_filter(entry.ticket);
    }
    group = groups_.upper_bound(position);
  }
  return true;
}

void RolloutScheduler::advance() {
  while (settings_.deterministic && work_off_round() && next_round_) open(*std::exchange(next_round_, {}));
  changed_.notify();
}

bool RolloutScheduler::may_filter_more(std::int64_t step) const {
  return ledger_.filtered(step).count / settings_.rollout.prompts_per_step < settings_.rollout.max_filtered;
}

std::int32_t RolloutScheduler::token_limit(const Ticket& ticket) const {
  const std::int32_t most = settings_.rollout.max_new_tokens;
  if (!settings_.deterministic || episodes_ || round_.version >= ticket.step - 1) return most;
  const std::int64_t segments = groups_.at(ticket.position).rollout.segments + 1;
  return static_cast<std::int32_t>(std::min<std::int64_t>(most, segments * segment_tokens(settings_.rollout)));
}

ScoredGroups RolloutScheduler::untaken(std::int64_t step) const {
  const auto positions = untaken_.find(step);
  if (positions == untaken_.end()) return {};
  ScoredGroups scored;
  for (const std::int64_t position : positions->second) scored.push_back(&groups_.at(position));
  return scored;
}

/// A group is early if it ended in a round before its step's last.
ScoredGroups RolloutScheduler::ready(std::int64_t step) {
  if (!settings_.deterministic) return untaken(step);
  if (next_round_) return {};
  if (early_scored_) {
    const auto is_early = [step](const IssuedGroup* group) { return group->rollout.round < step - 1; };
    const auto& untrained = ledger_.record().untrained;
    const auto unscored = std::find_if(untrained.lower_bound(*early_scored_), untrained.end(), [&](const auto& each) {
      const LedgerEntry& entry = each.second;
      return entry.ticket.step == step && entry.state == GroupState::finished && is_early(&groups_.at(each.first));
    });
    if (unscored != untrained.end()) {
      early_scored_ = unscored->first;
      return {};
    }
    early_scored_.reset();
    ScoredGroups early = untaken(step);
    std::erase_if(early, std::not_fn(is_early));
    if (!early.empty()) return early;
  }
  return ledger_.counts(step).scored == settings_.rollout.prompts_per_step ? untaken(step) : ScoredGroups{};
}

void RolloutScheduler::check_filtered(std::int64_t step) const {
  const LedgerCounts counts = ledger_.counts(step);
  if (may_filter_more(step) || counts.in_flight() == settings_.rollout.prompts_per_step) return;
  const std::optional<double> reward = ledger_.filtered(step).mean_reward();
  throw RoleError(
      role::controller,
      fmt::format(
          "step {} has filtered {} whose responses all had the same reward ({}), and kept {} of the {} that "
          "it needs; unless the task is solved, check the reward, the labels and rollout.max_new_tokens, or raise "
          "rollout.max_filtered",
          step, plural(counts.filtered, "group"),
          reward ? fmt::format("{:.3g} on average", *reward) : "none, since it abstained", counts.scored,
          settings_.rollout.prompts_per_step));
}

void RolloutScheduler::time_reward_wait() {
  if (reward_wait_) reward_wait_seconds_ += reward_wait_->seconds();
  reward_wait_.reset();
  if (awaited_step_ && ledger_.counts(*awaited_step_).issued == 0) reward_wait_.emplace();
}

}  // namespace troupe
