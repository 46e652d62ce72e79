#pragma once

/// The roles as typed CAF actors, to compose or to replace.

#include <caf/actor_system.hpp>
#include <caf/typed_event_based_actor.hpp>

#include "actors/actor_factories.h"
#include "include/troupe/troupe.h"
