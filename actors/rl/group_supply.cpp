#include "actors/rl/group_supply.h"

#include <algorithm>
#include <utility>

#include "engines/support/random.h"

namespace troupe {

GroupSupply::GroupSupply(const RlSettings& settings, std::shared_ptr<const PromptSource> prompts)
    : settings_(settings),
      prompts_(std::move(prompts)),
      ledger_({.rows = static_cast<std::int64_t>(prompts_->size()), .seed = settings.seed, .shuffle = settings.shuffle},
              settings.rollout.prompts_per_step) {}

void GroupSupply::issue(Roles& roles, Version version) {
  const std::int64_t next_step = version + 1;
  const std::int64_t lead = std::min(settings_.rollout.max_staleness, settings_.steps - next_step);
  for (const Ticket& ticket : ledger_.issue_through(next_step + lead)) {
    roll_out(
        roles, prompts_->at(ticket.group.row), request_for(ticket), [this, ticket] { return ledger_.finish(ticket); },
        [this, ticket](Rollout rollout) { receive({.ticket = ticket, .rollout = std::move(rollout)}); });
  }
}

Task<std::vector<ScoredGroup>> GroupSupply::take(std::int64_t step) {
  const auto has_one = [this, step] { return !scored_.empty() && scored_.begin()->second.ticket.step == step; };
  while (!has_one()) co_await arrived_;
  std::vector<ScoredGroup> groups;
  while (has_one()) groups.push_back(std::move(scored_.extract(scored_.begin()).mapped()));
  co_return groups;
}

GenerateRequest GroupSupply::request_for(const Ticket& ticket) const {
  const RolloutSettings& rollout = settings_.rollout;
  GenerateRequest request{.sample = {.priority = ticket.step, .sampling = rollout.sampling},
                          .min_version = std::max<Version>(0, ticket.step - 1 - rollout.max_staleness)};
  const auto epoch = static_cast<std::uint64_t>(ticket.group.epoch);
  const auto row = static_cast<std::uint64_t>(ticket.group.row);
  for (std::uint64_t sample = 0; std::cmp_less(sample, rollout.samples_per_prompt); ++sample) {
    request.sample.draws.push_back(
        {.seed = random_bits({settings_.seed, epoch, row, sample}), .max_new_tokens = rollout.max_new_tokens});
  }
  return request;
}

void GroupSupply::receive(ScoredGroup group) {
  if (!ledger_.score(group.ticket)) return;
  const std::int64_t position = group.ticket.position;
  scored_.emplace(position, std::move(group));
  arrived_.notify();
}

}  // namespace troupe
