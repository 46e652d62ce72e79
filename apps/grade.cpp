#include "apps/subcommands.h"
#include "engines/support/error.h"

namespace troupe {

Subcommand grade_subcommand() {
  return {.name = "grade", .run = [](const Arguments&) -> int { throw InputError("not supported in this version"); }};
}

}  // namespace troupe
