#include "engines/weights/model_io.h"

#include <c10/util/accumulate.h>

#include "engines/hub/adapter_source.h"
#include "engines/model/families/families.h"
#include "engines/ops/compute_scope.h"
#include "engines/support/files.h"
#include "engines/weights/adapter_config.h"
#include "engines/weights/adapter_file.h"
#include "engines/weights/model_files.h"
#include "engines/weights/model_weights.h"
#include "engines/weights/shared_base.h"
#include "engines/weights/weight_files.h"

namespace troupe {

ModelSummary inspect_model(const ModelSource& source, Head head) {
  const ModelLayout layout(read_architecture(source), head);
  if (const auto files = base_weights(source); !files.empty()) const WeightFiles checked(files, layout);
  if (has_adapter(source)) read_adapter_config(source);
  if (adapter_weights(source)) const AdapterFile checked(source, layout);
  const Architecture& model = layout.architecture;
  ModelSummary summary{.vocabulary_size = model.vocabulary,
                       .context_length = model.context,
                       .kv_bytes_per_token = model.kv_bytes_per_token(),
                       .state_bytes = model.state_bytes(),
                       .has_experts = model.routing.layers > 0};
  for (const TensorSlot& slot : layout.slots()) summary.parameters += c10::multiply_integers(slot.shape);
  return summary;
}

std::shared_ptr<const NamedTensors> load_policy(const ModelSource& source, Placement placement, std::uint64_t seed) {
  const ComputeScope scope;
  const auto layout = std::make_shared<const ModelLayout>(read_architecture(source), Head::policy);
  return frozen_weights(source, layout, placement, seed);
}

std::shared_ptr<const NamedTensors> without_master_weights(std::shared_ptr<const NamedTensors> snapshot) {
  const auto* const whole = dynamic_cast<const ModelWeights*>(snapshot.get());
  if (whole == nullptr || !whole->can_narrow()) return snapshot;
  return std::make_shared<ModelWeights>(whole->narrowed());
}

void export_policy(const ModelSource& source, const NamedTensors& weights, StorageType type,
                   const std::filesystem::path& folder, Head head) {
  const ComputeScope scope;
  const ModelLayout layout(read_architecture(source), head);
  write_folder(folder, [&](const std::filesystem::path& draft) {
    write_model(draft, source, layout, reader_of(weights), type);
  });
}

}  // namespace troupe
