#pragma once

#include <cstdint>

#include "pipelines/plan/run_plan.h"

namespace troupe {

/// The fp32 size of the trainable parameters, which are also what is sent and saved: the adapter, or else every weight.
std::int64_t trained_bytes(const OpenModel& model, Head head, const LoraSettings& lora);

}  // namespace troupe
