#include "engines/ops/cpu/instruction_set.h"
#include "tests/helpers/program.h"

namespace troupe::testing {
namespace {

TEST_CASE_METHOD(ProgramFixture, "doctor checks each instruction set's kernels, and the collectives") {
  const Result result = succeed({"doctor", "--quick"});
  for (const std::string& kernels : supported_kernels()) {
    if (kernels == "plain") continue;
    CHECK_THAT(result.out,
               ContainsSubstring("CPU, " + kernels + " kernels") && ContainsSubstring("paged attention     ok"));
  }
  CHECK_THAT(result.out, ContainsSubstring("reduce-scatter      ok") && ContainsSubstring("no faults found"));
}

}  // namespace
}  // namespace troupe::testing
