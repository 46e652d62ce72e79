#pragma once

#include <memory>

#include "engines/weight_sync/link_settings.h"
#include "engines/weight_sync/transfer_protocol.h"

namespace troupe::links {

/// Keeps this process's links to its receivers, and sends over them what their streams ask for.
std::shared_ptr<transfer::LinkSender> make_sending_end(LinkSettings settings);

}  // namespace troupe::links
