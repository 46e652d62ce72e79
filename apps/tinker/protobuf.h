#pragma once

#include <cstdint>
#include <string>

#include "pipelines/serve/models.h"
#include "pipelines/serve/results.h"

namespace troupe::tinker {

struct PassRequest {
  std::string model;
  std::int64_t seq_id = 0;
  std::size_t fingerprint = 0;
  ModelOperation operation;  ///< A Pass, or what is wrong with it.
};

/// Throws InputError only if the bytes are not a valid message, or have too many fields.
PassRequest pass_from_protobuf(const std::string& bytes);

std::string to_protobuf(const PassResult& result);
std::string to_protobuf(const SampleResult& result);

}  // namespace troupe::tinker
