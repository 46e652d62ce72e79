#include "engines/network/run_keys.h"

#include <catch2/catch_test_macros.hpp>

#include "engines/support/error.h"

namespace troupe {
namespace {

TEST_CASE("Each run has its own keys, which travel as one line") {
  const std::string line = RunKeys::generate().line();
  CHECK(line.find('\n') == line.size() - 1);
  CHECK(RunKeys::parse(line).line() == line);
  CHECK(RunKeys::generate().curve_secret != RunKeys::parse(line).curve_secret);
  CHECK_THROWS_AS(RunKeys::parse(line.substr(0, line.size() / 2)), InputError);
}

}  // namespace
}  // namespace troupe
