#pragma once

#include <caf/fwd.hpp>
#include <caf/io/middleman_actor.hpp>

namespace troupe {

/// Replaces the middleman actor of CAF's OpenSSL module, for publishing and connecting. That module must be loaded.
///
/// CAF 0.17 leaves a broken connection's error in the thread's OpenSSL queue, and OpenSSL then reports it for the next
/// healthy connection. So one dead node, or one unauthenticated client, would disconnect others. The connections made
/// here clear the queue before each read and write, as OpenSSL asks.
caf::io::middleman_actor spawn_tls_middleman(caf::actor_system& system);

}  // namespace troupe
