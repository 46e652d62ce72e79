#include <fcntl.h>

#include "pipelines/cluster/descriptor.h"
#include "tests/runs/launchers/stand_in.h"

namespace troupe::testing {

TEST_CASE_METHOD(StandIn, "a local node gets its text as text, and its keys on standard input alone") {
  const Descriptor inheritable(::open("/dev/null", O_RDONLY), "open");
  check_text_stays_text("");
}

TEST_CASE_METHOD(StandIn, "a local node's end is reported in its own words") {
  check_exits_are_explained("");
}

TEST_CASE_METHOD(StandIn, "no local node outlives its launcher") {
  check_nothing_is_left("");
}

}  // namespace troupe::testing
