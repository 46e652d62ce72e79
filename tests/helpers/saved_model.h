#pragma once

#include "engines/weights/model_io.h"
#include "tests/helpers/small_model.h"

namespace troupe::testing {

/// Writes `small_model` as a Hugging Face folder, with the weights of seed 0.
inline void save_small_model(const std::filesystem::path& folder, const std::string& family,
                             const std::string& extra = "") {
  const ModelSource model = small_model(family, extra);
  export_policy(model, *load_policy(model, {}, 0), StorageType::fp32, folder);
}

}  // namespace troupe::testing
