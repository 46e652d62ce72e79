#include "apps/subcommands.h"
#include "engines/support/error.h"

namespace troupe {

Subcommand node_subcommand() {
  return {.name = "node", .run = [](const Arguments&) -> int { throw InputError("not supported in this version"); }};
}

}  // namespace troupe
