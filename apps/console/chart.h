#pragma once

#include "apps/console/elements.h"
#include "messages/monitoring.h"

namespace troupe::console {

/// A framed line chart of `series` over steps 0 to `last_step`, with its latest value in the title.
Element chart(const std::string& title, const Series& series, std::int64_t last_step, Tone tone);

}  // namespace troupe::console
