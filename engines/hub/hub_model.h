#pragma once

#include <string>
#include <string_view>

#include "engines/hub/hub_settings.h"
#include "engines/hub/model_source.h"

namespace troupe {

/// Whether `name` has the form OWNER/NAME or NAME.
bool is_hub_name(std::string_view name);

/// Brings the model's main branch into the cache, every file from one commit. If the hub fails, the copy that is
/// already there serves. Throws InputError.
ModelSource open_hub_model(const std::string& name, const HubSettings& settings, WeightAccess weights);

}  // namespace troupe
