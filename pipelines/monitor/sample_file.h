#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

#include "messages/monitoring.h"
#include "messages/tokens.h"

/// Reads samples.jsonl, which is in step order, by bisection. Lines that are not samples are left out.
namespace troupe {

SamplePage read_samples(const std::filesystem::path& path, const SampleQuery& query);

/// The group of the response at `offset`. `bytes_of` spells a token, and is called only if tokens were logged.
SampleGroup read_group(const std::filesystem::path& path, std::int64_t offset,
                       const std::function<std::string(Token)>& bytes_of);

}  // namespace troupe
