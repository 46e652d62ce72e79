#pragma once

#include <nlohmann/json_fwd.hpp>

#include <string>

#include "engines/data/data_settings.h"

namespace troupe {

/// The text that a prompt, a completion or a chat adds to DataSummary::checksum. Checkpoints store that checksum, so
/// this text must not change when message parsing does. `value` must be one that `read_messages` accepts.
std::string messages_identity(const nlohmann::ordered_json& value, const char* role, const DataSettings& settings,
                              bool with_system_prompt);

}  // namespace troupe
