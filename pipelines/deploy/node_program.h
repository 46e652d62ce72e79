#pragma once

namespace troupe {

/// Whether this program has the `node` command. One that lacks it would start whole runs where a launcher meant nodes.
inline bool program_can_be_node = false;

}  // namespace troupe
