#pragma once

#include <string>

#include "engines/hub/model_source.h"

namespace troupe {

/// A checksum of every byte of every tensor, whatever the files' names and shards. A built-in model, whose weights come
/// from a seed, gives its name. Throws InputError, or Interrupted.
std::string weights_checksum(const ModelSource& source);

/// A checksum of only the first 64 KiB of each tensor, which is all that some checkpoints hold.
std::string sampled_weights_checksum(const ModelSource& source);

}  // namespace troupe
