#pragma once

#include <cstdint>
#include <functional>

#include "pipelines/serve/role_client.h"

namespace troupe {

/// The most tokens that a response of an inflight client draws before it looks for newer weights.
inline constexpr std::int32_t inflight_slice_tokens = 64;

using Generate = std::function<void(SampleRequest, RoleClient::Then<SampledGroup>, OnProblem)>;

/// Samples a group as partial rollouts, with a call of `generate` for each slice, so that every slice may have other
/// weights. `context` is the model's.
void generate_in_slices(Generate generate, SampleRequest request, std::int64_t context,
                        RoleClient::Then<SampledGroup> then, OnProblem otherwise);

}  // namespace troupe
