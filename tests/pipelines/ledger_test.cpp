#include "pipelines/rl/ledger.h"

#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <stdexcept>
#include <vector>

#include "engines/support/random.h"

namespace troupe {
namespace {

std::vector<std::int64_t> rows_of(const PromptOrder& order, std::int64_t epoch) {
  std::vector<std::int64_t> rows;
  rows.reserve(order.rows);
  for (std::int64_t i = 0; i < order.rows; ++i) rows.push_back(order.at((epoch * order.rows) + i).row);
  return rows;
}

TEST_CASE("each epoch takes every row once, in an order of its own") {
  for (const std::int64_t size : {1, 2, 3, 63, 64, 65, 1000, 4096}) {
    CAPTURE(size);
    std::vector<std::int64_t> in_order(size);
    std::iota(in_order.begin(), in_order.end(), 0);
    CHECK(rows_of({.rows = size, .shuffle = false}, 1) == in_order);

    const PromptOrder order{.rows = size, .seed = 7};
    CHECK(order.at((2 * size) - 1).epoch == 1);
    std::vector<std::int64_t> rows = rows_of(order, 1);
    if (size > 3) {
      CHECK(rows != rows_of(order, 0));
      CHECK(rows != rows_of({.rows = size, .seed = 8}, 1));
    }
    std::ranges::sort(rows);
    CHECK(rows == in_order);
  }
}

TEST_CASE("a mixture keeps to its weights at every position, and takes each row once in its source's epoch") {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    PromptOrder order{.seed = seed};
    std::vector<std::int64_t> ends;
    double total = 0;
    for (std::uint64_t source = 0; source <= seed % 5; ++source) {
      const double weight =
          seed % 2 == 0 ? 0.1 * static_cast<double>(1 + source % 2) : 0.01 + random_uniform({seed, source});
      order.sources.push_back(
          {.rows = static_cast<std::int64_t>(1 + random_bits({source, seed}) % 9), .weight = weight});
      ends.push_back(order.rows += order.sources.back().rows);
      total += weight;
    }
    std::vector<std::int64_t> drawn(ends.size());
    std::set<GroupId> seen;
    for (std::int64_t position = 0; position < 300; ++position) {
      const GroupId group = order.at(position);
      const auto source = std::ranges::upper_bound(ends, group.row) - ends.begin();
      REQUIRE(seen.insert(group).second);
      REQUIRE(group.epoch == drawn.at(source)++ / order.sources[source].rows);
      const double due = static_cast<double>(position + 1) * order.sources[source].weight / total;
      REQUIRE(std::abs(static_cast<double>(drawn[source]) - due) < 2);
    }
  }
  const PromptOrder order{.rows = 2, .sources = {{.rows = 1, .weight = 3}, {.rows = 1}}};
  CHECK(order.at(4'000'000'000'000).epoch == 3'000'000'000'000);
}

TEST_CASE("a solved prompt sits out its epochs, once its step is trained") {
  Ledger ledger({.rows = 2, .shuffle = false}, 1, /*skip_solved=*/2);
  std::vector<std::int64_t> rows;
  for (std::int64_t step = 1; step <= 6; ++step) {
    const Ticket ticket = ledger.issue_through(step).at(0);
    rows.push_back(ticket.group.row);
    ledger.finish(ticket);
    ledger.score(ticket);
    if (step == 1) ledger.note_solved(ticket);
    ledger.train(step);
  }
  CHECK(rows == std::vector<std::int64_t>{0, 1, 1, 1, 0, 1});
  CHECK(ledger.counts().filtered == 0);
}

TEST_CASE("the shuffle is even, and needs no table") {
  const PromptOrder order{.rows = 5};
  std::vector<int> times_first(5);
  for (std::int64_t epoch = 0; epoch < 5000; ++epoch) ++times_first.at(order.at(epoch * 5).row);
  CHECK(std::ranges::min(times_first) > 880);
  CHECK(std::ranges::max(times_first) < 1120);

  constexpr std::int64_t trillion = 1'000'000'000'000;
  CHECK(PromptOrder{.rows = trillion}.at(trillion - 1).row < trillion);
}

TEST_CASE("a step may straddle epochs") {
  Ledger ledger({.rows = 2, .shuffle = false}, 3);
  const std::vector<Ticket> tickets = ledger.issue_through(2);
  REQUIRE(tickets.size() == 6);
  CHECK(tickets[2].group == GroupId{1, 0});
  CHECK(tickets[2].step == 1);
  CHECK(tickets[3].group == GroupId{1, 1});
  CHECK(tickets[3].step == 2);
  CHECK(ledger.issue_through(2).empty());
}

TEST_CASE("the ledger refuses changes out of order") {
  Ledger ledger({.rows = 4}, 1);
  const std::vector<Ticket> tickets = ledger.issue_through(2);
  CHECK_THROWS_AS(ledger.score(tickets[0]), std::logic_error);
  CHECK_THROWS_AS(ledger.train(1), std::logic_error);
  ledger.finish(tickets[1]);
  CHECK_THROWS_AS(ledger.finish(tickets[1]), std::logic_error);
  ledger.score(tickets[1]);
  CHECK_THROWS_AS(ledger.train(2), std::logic_error);
}

TEST_CASE("a restored ledger counts each step's groups") {
  Ledger ledger({.rows = 9}, 2);
  const std::vector<Ticket> tickets = ledger.issue_through(2);
  ledger.finish(tickets[1]);
  ledger.finish(tickets[2]);
  ledger.filter(tickets[2], 0.0);
  CHECK(ledger.counts(2).in_flight() == 1);

  LedgerRecord record = ledger.record();
  ledger.restore(record);
  CHECK(ledger.counts(1).issued == 1);
  CHECK(ledger.counts(1).finished == 1);
  CHECK(ledger.counts(2).in_flight() == 1);
  CHECK(ledger.counts(2).filtered == 1);
}

TEST_CASE("issued groups equal trained plus in flight, in any order of events") {
  constexpr std::int64_t per_step = 3;
  struct Work {
    Ticket ticket;
    bool finished = false;
  };
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    CAPTURE(seed);
    Ledger ledger({.rows = 7, .seed = seed}, per_step);
    std::vector<Work> work;
    std::int64_t issued = 0;
    std::vector<std::int64_t> scored(20);
    std::int64_t step = 1;
    for (std::uint64_t event = 0; step <= 10; ++event) {
      for (const Ticket& ticket : ledger.issue_through(step + 2)) {
        work.push_back({ticket});
        ++issued;
      }
      std::swap(work[random_bits({seed, event}) % work.size()], work.back());
      const auto [ticket, finished] = work.back();
      if (!finished) {
        ledger.finish(ticket);
        work.back().finished = true;
      } else {
        ledger.score(ticket);
        ++scored[ticket.step];
        REQUIRE(ledger.counts(ticket.step).scored == scored[ticket.step]);
        work.pop_back();
      }
      while (scored[step] == per_step) ledger.train(step++);

      const LedgerCounts counts = ledger.counts();
      REQUIRE(counts.trained == (step - 1) * per_step);
      REQUIRE(counts.trained + counts.in_flight() == issued);
      REQUIRE(counts.trained + counts.scored == std::reduce(scored.begin(), scored.end()));
    }
  }
}

}  // namespace
}  // namespace troupe
