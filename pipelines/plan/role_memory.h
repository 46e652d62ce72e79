#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>

#include "pipelines/plan/hardware.h"
#include "pipelines/plan/run_plan.h"

namespace troupe {

/// In bytes, at the peak.
struct MemoryEstimate {
  std::int64_t weights = 0;
  std::int64_t gradients = 0;
  std::int64_t moments = 0;
  std::int64_t reference = 0;
  std::int64_t copies = 0;  ///< Weights in transfer or pinned, and the state that a checkpoint is writing.
  std::int64_t activations = 0;
  std::int64_t kv_cache = 0;
  std::int64_t program = 0;
  std::int64_t released = 0;  ///< How much of the above is offloaded from the GPU while the generators sample.

  /// The memory needed however short the samples are, and whatever is tuned.
  [[nodiscard]] std::int64_t least() const { return weights + gradients + moments + reference; }
  [[nodiscard]] std::int64_t without_kv_cache() const { return least() + copies + activations + program; }
  [[nodiscard]] std::int64_t peak() const {
    return without_kv_cache() + std::max<std::int64_t>(kv_cache - released, 0);
  }

  MemoryEstimate& operator+=(const MemoryEstimate& other);
};

/// What one worker holds.
struct RoleMemory {
  MemoryEstimate device;  ///< On each of its devices. Its KV cache is what every response in flight would fill.
  MemoryEstimate host;    ///< In host memory, on top of that.
  std::string base;       ///< Names the frozen weights under an adapter, which the roles of a process share.
  std::int64_t base_bytes = 0;
  std::int64_t least_kv_cache = 0;  ///< For one response.
};

/// By role, from the models' configs and the lengths of the data.
std::map<std::string, RoleMemory> estimate_roles(const RunPlan& plan, const Hardware& hardware);

}  // namespace troupe
