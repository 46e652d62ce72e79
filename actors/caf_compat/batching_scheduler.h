#pragma once

#include <caf/fwd.hpp>

namespace troupe {

/// Has the actors share one queue, from which an idle thread takes work at once only if no other thread is running.
///
/// Of CAF's own schedulers, one polls on cores that the engines need. The other wakes a thread for nearly every
/// message, which costs more than most handlers do.
void use_batching_scheduler(caf::actor_system_config& config);

}  // namespace troupe
