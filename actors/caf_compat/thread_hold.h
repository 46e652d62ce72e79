#pragma once

#include <caf/logger.hpp>

namespace troupe {

/// In CAF 0.17 a scoped actor leaves its thread holding the system's logger, and a system cannot end while any thread
/// does. A thread that outlives the system calls this once its scoped actor is gone.
inline void release_thread_from_caf() {
  caf::logger::set_current_actor_system(nullptr);
}

}  // namespace troupe
