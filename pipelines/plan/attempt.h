#pragma once

#include <string>

#include "engines/support/error.h"
#include "pipelines/config/config.h"

namespace troupe {

/// Blames `key` for an InputError from `run`. A key that is already refused is not tried.
template <class Check>
void attempt(const Config& config, Diagnostics& diagnostics, const std::string& key, const Check& run) {
  if (diagnostics.refused(key)) return;
  try {
    run();
  } catch (const InputError& error) {
    diagnostics.refuse(config.place(key), key, error.what());
  }
}

}  // namespace troupe
