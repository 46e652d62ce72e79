#include "pipelines/plan/trained_bytes.h"

#include <functional>
#include <numeric>

#include "engines/model/architecture.h"
#include "engines/model/families/families.h"
#include "engines/weights/adapter_config.h"

namespace troupe {

std::int64_t trained_bytes(const OpenModel& model, Head head, const LoraSettings& lora) {
  constexpr std::int64_t fp32 = 4;
  if (lora.rank == 0) return fp32 * model.summary.parameters;
  std::int64_t bytes = 0;
  const ModelLayout layout(read_architecture(model.source), head);
  const auto adapter = plan_adapter(model.source, layout, lora);
  for (const TensorSlot& slot : adapter->slots()) {
    bytes += std::accumulate(slot.shape.begin(), slot.shape.end(), fp32, std::multiplies());
  }
  return bytes;
}

}  // namespace troupe
