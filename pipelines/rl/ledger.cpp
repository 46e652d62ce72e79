#include "pipelines/rl/ledger.h"

#include <algorithm>
#include <stdexcept>
#include <string>
#include <utility>

namespace troupe {
namespace {

std::int64_t& count_of(LedgerCounts& counts, GroupState state) {
  if (state == GroupState::issued) return counts.issued;
  return state == GroupState::finished ? counts.finished : counts.scored;
}

}  // namespace

void Ledger::restore(LedgerRecord record) {
  record_ = std::move(record);
  in_flight_.clear();
  for (auto& [position, entry] : record_.untrained) {
    entry.ticket.group = order_.at(position);
    ++count_of(in_flight_[entry.ticket.step], entry.state);
  }
}

std::vector<Ticket> Ledger::issue_through(std::int64_t step) {
  SolvedPrompts& solved = record_.solved;
  while (!solved.recent.empty() && solved.recent.begin()->first <= record_.trained_steps) {
    for (const auto [epoch, row] : solved.recent.begin()->second)
      solved.epochs[row] = std::max(solved.epochs[row], epoch);
    solved.recent.erase(solved.recent.begin());
  }
  std::vector<Ticket> tickets;
  while (record_.issued_steps < step) {
    ++record_.issued_steps;
    for (std::int64_t group = 0; group < groups_per_step_; ++group) tickets.push_back(replace(record_.issued_steps));
  }
  return tickets;
}

Ticket Ledger::replace(std::int64_t step) {
  for (; skips(order_.at(record_.next_position)); ++record_.next_position) ++record_.solved.skipped;
  const std::int64_t position = record_.next_position++;
  const Ticket ticket{.position = position, .group = order_.at(position), .step = step};
  record_.untrained.emplace(position, LedgerEntry{ticket});
  ++in_flight_[step].issued;
  return ticket;
}

void Ledger::finish(const Ticket& ticket) {
  change(ticket, GroupState::issued, GroupState::finished);
}

void Ledger::score(const Ticket& ticket) {
  change(ticket, GroupState::finished, GroupState::scored);
}

void Ledger::filter(const Ticket& ticket, std::optional<double> reward) {
  score(ticket);
  --in_flight_.at(ticket.step).scored;
  FilteredGroups& groups = record_.filtered[ticket.step];
  ++groups.count;
  groups.reward_sum += reward.value_or(0.0);
  if (!reward) ++groups.abstained;
  const std::int64_t position = ticket.position;  // `ticket` may be the entry's own.
  record_.untrained.erase(position);
}

void Ledger::note_solved(const Ticket& ticket) {
  if (skip_solved_ > 0) record_.solved.recent[ticket.step].push_back(ticket.group);
}

bool Ledger::skips(GroupId group) const {
  const auto solved = record_.solved.epochs.find(group.row);
  return solved != record_.solved.epochs.end() && group.epoch <= solved->second + skip_solved_;
}

void Ledger::train(std::int64_t step) {
  if (step != record_.trained_steps + 1 || counts(step).scored != groups_per_step_) {
    throw std::logic_error("step " + std::to_string(step) + " was trained out of turn, or before it was scored");
  }
  std::erase_if(record_.untrained, [step](const auto& entry) { return entry.second.ticket.step == step; });
  record_.filtered.erase(step);
  in_flight_.erase(step);
  record_.trained_steps = step;
}

LedgerCounts Ledger::counts() const {
  LedgerCounts counts{.trained = record_.trained_steps * groups_per_step_};
  for (const auto& [step, of_step] : in_flight_) {
    counts.issued += of_step.issued;
    counts.finished += of_step.finished;
    counts.scored += of_step.scored;
  }
  counts.filtered = record_.next_position - record_.solved.skipped - counts.trained - counts.in_flight();
  return counts;
}

LedgerCounts Ledger::counts(std::int64_t step) const {
  const auto found = in_flight_.find(step);
  LedgerCounts counts = found == in_flight_.end() ? LedgerCounts{} : found->second;
  counts.filtered = filtered(step).count;
  return counts;
}

FilteredGroups Ledger::filtered(std::int64_t step) const {
  const auto found = record_.filtered.find(step);
  return found == record_.filtered.end() ? FilteredGroups{} : found->second;
}

void Ledger::change(const Ticket& ticket, GroupState from, GroupState to) {
  LedgerEntry& entry = record_.untrained.at(ticket.position);
  if (entry.state != from) {
    throw std::logic_error("row " + std::to_string(ticket.group.row) + " of epoch " +
                           std::to_string(ticket.group.epoch) + " changed its state out of order");
  }
  entry.state = to;
  LedgerCounts& counts = in_flight_.at(ticket.step);
  --count_of(counts, from);
  ++count_of(counts, to);
}

}  // namespace troupe
