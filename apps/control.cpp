#include "apps/subcommands.h"
#include "engines/support/error.h"

namespace troupe {

Subcommand control_subcommand() {
  return {.name = "control", .run = [](const Arguments&) -> int { throw InputError("not supported in this version"); }};
}

}  // namespace troupe
