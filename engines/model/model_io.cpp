#include "engines/model/model_io.h"

#include <c10/util/accumulate.h>

#include "engines/kernels/compute_scope.h"
#include "engines/model/model_files.h"
#include "engines/model/weight_files.h"
#include "engines/support/files.h"

namespace troupe {

ModelSummary inspect_model(const ModelSource& source, Head head) {
  const ModelLayout layout(read_architecture(source), head);
  if (!source.weight_files.empty()) const WeightFiles checked(source.weight_files, layout);
  const Architecture& model = layout.architecture;
  ModelSummary summary{.vocabulary_size = model.vocabulary,
                       .context_length = model.context,
                       .kv_bytes_per_token = model.kv_bytes_per_token()};
  for (const TensorSlot& slot : layout.slots()) summary.parameters += c10::multiply_integers(slot.shape);
  return summary;
}

std::shared_ptr<const NamedTensors> load_policy(const ModelSource& source, Placement placement, std::uint64_t seed) {
  const ComputeScope scope;
  const auto layout = std::make_shared<const ModelLayout>(read_architecture(source), Head::policy);
  return std::make_shared<ModelWeights>(layout, slot_reader(source, *layout, seed), placement);
}

void export_policy(const ModelSource& source, const NamedTensors& weights, StorageType type,
                   const std::filesystem::path& folder) {
  const ComputeScope scope;
  const ModelLayout layout(read_architecture(source), Head::policy);
  write_folder(folder, [&](const std::filesystem::path& draft) { write_model(draft, source, layout, weights, type); });
}

}  // namespace troupe
