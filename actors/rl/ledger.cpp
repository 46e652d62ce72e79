#include "actors/rl/ledger.h"

#include <algorithm>
#include <stdexcept>
#include <string>

namespace troupe {

Ledger::Ledger(PromptOrder order, std::int64_t groups_per_step) : order_(order), groups_per_step_(groups_per_step) {}

std::vector<Ticket> Ledger::issue_through(std::int64_t step) {
  std::vector<Ticket> tickets;
  for (; next_position_ < step * groups_per_step_; ++next_position_) {
    const Ticket ticket{.position = next_position_,
                        .group = order_.at(next_position_),
                        .step = (next_position_ / groups_per_step_) + 1};
    untrained_.emplace(ticket.position, Entry{ticket});
    tickets.push_back(ticket);
  }
  return tickets;
}

Ticket Ledger::reissue(const Ticket& ticket) {
  Entry& entry = untrained_.at(ticket.position);
  entry.state = State::issued;
  ++entry.ticket.attempt;
  return entry.ticket;
}

bool Ledger::finish(const Ticket& ticket) {
  return change(ticket, State::issued, State::finished);
}

bool Ledger::score(const Ticket& ticket) {
  return change(ticket, State::finished, State::scored);
}

void Ledger::train(std::int64_t step) {
  const std::int64_t end = step * groups_per_step_;
  const auto rest = untrained_.lower_bound(end);
  const auto is_scored = [](const auto& entry) { return entry.second.state == State::scored; };
  if (trained_ + groups_per_step_ != end || std::count_if(untrained_.begin(), rest, is_scored) != groups_per_step_) {
    throw std::logic_error("step " + std::to_string(step) + " was trained out of turn, or before it was scored");
  }
  untrained_.erase(untrained_.begin(), rest);
  trained_ = end;
}

LedgerCounts Ledger::counts() const {
  const auto count = [this](State state) {
    return std::ranges::count_if(untrained_, [state](const auto& entry) { return entry.second.state == state; });
  };
  return {.issued = count(State::issued),
          .finished = count(State::finished),
          .scored = count(State::scored),
          .trained = trained_};
}

bool Ledger::change(const Ticket& ticket, State from, State to) {
  const auto found = untrained_.find(ticket.position);
  if (found == untrained_.end() || found->second.ticket.attempt != ticket.attempt) return false;
  if (found->second.state != from) {
    throw std::logic_error("row " + std::to_string(ticket.group.row) + " of epoch " +
                           std::to_string(ticket.group.epoch) + " changed its state out of order");
  }
  found->second.state = to;
  return true;
}

}  // namespace troupe
