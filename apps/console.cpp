#include "apps/subcommands.h"
#include "engines/support/error.h"

namespace troupe {

Subcommand console_subcommand() {
  return {.name = "console", .run = [](const Arguments&) -> int { throw InputError("not supported in this version"); }};
}

}  // namespace troupe
