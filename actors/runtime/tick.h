#pragma once

#include "messages/fields.h"

namespace troupe {

/// From an actor to itself, after a delay.
struct Tick {
  TROUPE_FIELDS()
};

}  // namespace troupe
