#pragma once

#include "engines/weight_sync/weight_links.h"

namespace troupe::links {

/// Sends what one receiver asks for, until it hangs up or has been idle too long. Throws if the link fails.
void serve_link(const LinkSettings& settings, Conversation& conversation, const FindOffer& find);

}  // namespace troupe::links
