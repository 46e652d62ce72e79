#pragma once

#include <caf/fwd.hpp>

namespace troupe {

/// Installs a CAF scheduler with one shared queue, from which an idle thread takes work at once only if no other thread
/// is running.
///
/// CAF's work-stealing scheduler polls on cores that the engines need. Its work-sharing one wakes a thread for nearly
/// every message, which costs more than most handlers do.
void use_batching_scheduler(caf::actor_system_config& config);

}  // namespace troupe
