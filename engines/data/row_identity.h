#pragma once

#include <nlohmann/json_fwd.hpp>

#include <string>

#include "engines/data/data_settings.h"

namespace troupe {

/// What a prompt, a completion or a chat adds to DataSummary::checksum. Checkpoints store that sum, so this form is
/// fixed, however the messages come to be read. `value` must be one that `read_messages` accepts.
std::string messages_identity(const nlohmann::ordered_json& value, const char* role, const DataSettings& settings,
                              bool with_system_prompt);

}  // namespace troupe
