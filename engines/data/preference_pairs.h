#pragma once

#include "engines/data/examples.h"

namespace troupe {

/// As `load_examples`, for rows with a chosen and a rejected response. Without a prompt of their own, what the two
/// begin with is the prompt.
LoadedExamples load_pairs(const DataSource& source, const DataSettings& settings,
                          std::shared_ptr<const TextCodec> codec, std::size_t max_tokens);

}  // namespace troupe
