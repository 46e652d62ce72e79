#pragma once

#include "apps/console/attachment.h"
#include "apps/console/elements.h"

namespace troupe::console {

/// A framed line chart of `metric`, with its latest value in the title. A lone run's curve has `tone`, and several
/// runs' curves have the tones of `legend`.
Element chart(const std::string& title, const Attachment& run, const std::string& metric, Tone tone);

/// The runs' names, each in the tone of its curves. Empty for a lone run.
Lines legend(const Attachment& run, int width);

/// Whether the history of the run, or of one of the others, has that series.
bool has_series(const Attachment& run, const std::string& metric);

}  // namespace troupe::console
