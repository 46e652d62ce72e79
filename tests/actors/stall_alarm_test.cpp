#include "actors/runtime/stall_alarm.h"

#include <catch2/catch_test_macros.hpp>

namespace troupe {
namespace {

TEST_CASE("a worker's own stall is shown early, and does not make later waits look ordinary") {
  StallAlarm alarm;
  const auto after = [&alarm](double seconds, const std::string& stall) {
    return alarm.check(
        {.workers = {{.role = role::controller, .state = "running", .work = {.seconds = seconds}},
                     {.role = role::reward, .host = "here", .state = "running", .work = {.stall = stall}}}});
  };
  CHECK(after(0.1, "an outage").text.empty());
  const StallAlarm::Finding first = after(2, "an outage");
  CHECK((first.text == "stalled on here: an outage" && first.is_news));
  CHECK_FALSE(after(3, "an outage").is_news);
  CHECK(after(500, "an outage").is_news);
  CHECK(after(0, "").text.empty());
  CHECK(after(11, "").is_news);
}

}  // namespace
}  // namespace troupe
