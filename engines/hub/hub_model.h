#pragma once

#include <string>

#include "engines/hub/hub_name.h"
#include "engines/hub/hub_settings.h"
#include "engines/hub/model_source.h"

namespace troupe {

/// Downloads the model with this hub name into the cache, every file from one commit. If the hub fails, the cached copy
/// is used. Throws InputError.
ModelSource open_hub_model(const std::string& name, const HubSettings& settings, WeightAccess weights);

}  // namespace troupe
