#include <caf/event_based_actor.hpp>
#include <catch2/catch_test_macros.hpp>

#include <atomic>
#include <chrono>
#include <thread>

#include "actors/runtime/actor_system.h"
#include "engines/support/stopwatch.h"

namespace troupe {
namespace {

constexpr int attendees = 5;

struct Meeting {
  std::atomic<int> entered = 0;
  std::atomic<int> saw_all = 0;
};

/// Starts the next actor, and keeps its thread until every actor is running.
void attend(caf::event_based_actor* self, Meeting* meeting) {
  if (++meeting->entered < attendees) self->spawn(attend, meeting);
  const Stopwatch waiting;
  while (meeting->entered < attendees && waiting.seconds() < 10.0) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  if (meeting->entered == attendees) ++meeting->saw_all;
}

TEST_CASE("actors that block their threads hold up no other") {
  Meeting meeting;
  ActorSystem().system().spawn(attend, &meeting);
  CHECK(meeting.saw_all == attendees);
}

}  // namespace
}  // namespace troupe
