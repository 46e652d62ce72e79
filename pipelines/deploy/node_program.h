#pragma once

namespace troupe {

/// Whether this program has the `node` command. Without it, each node that a launcher starts would begin a whole run of
/// its own.
inline bool program_can_be_node = false;

}  // namespace troupe
