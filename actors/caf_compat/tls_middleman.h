#pragma once

#include <caf/fwd.hpp>
#include <caf/io/middleman_actor.hpp>

namespace troupe {

/// Takes the place of the OpenSSL module's own actor, to publish and to connect. That module must be loaded.
///
/// CAF 0.17 leaves a broken connection's error in the thread's OpenSSL queue, and OpenSSL then reports it for the next
/// healthy connection. So one dead node, or one stranger, would disconnect others. The connections made here clear the
/// queue before each read and write, as OpenSSL asks.
caf::io::middleman_actor spawn_tls_middleman(caf::actor_system& system);

}  // namespace troupe
