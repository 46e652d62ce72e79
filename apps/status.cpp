#include "apps/subcommands.h"
#include "engines/support/error.h"

namespace troupe {

Subcommand status_subcommand() {
  return {.name = "status", .run = [](const Arguments&) -> int { throw InputError("not supported in this version"); }};
}

}  // namespace troupe
