#include "engines/weights/adapter_io.h"

#include <nlohmann/json.hpp>

#include "engines/hub/adapter_source.h"
#include "engines/model/families/families.h"
#include "engines/ops/compute_scope.h"
#include "engines/support/files.h"
#include "engines/weights/adapted_weights.h"
#include "engines/weights/adapter_config.h"
#include "engines/weights/model_files.h"

namespace troupe {
namespace {

ModelSource untied(ModelSource source) {
  auto config = nlohmann::ordered_json::parse(source.files.at("config.json"));
  config["tie_word_embeddings"] = false;
  if (config.contains("text_config")) config["text_config"]["tie_word_embeddings"] = false;
  source.files["config.json"] = config.dump();
  return source;
}

}  // namespace

void export_adapter(const ModelSource& source, const NamedTensors& adapter, const LoraSettings& lora,
                    std::uint64_t seed, const std::filesystem::path& folder, Head head) {
  const ComputeScope scope;
  const ModelLayout model(read_architecture(source), head);
  const AdapterCopy copy(model, adapter, lora_alpha(source, lora));
  write_folder(folder, [&](const std::filesystem::path& draft) {
    write_texts(draft, adapter_texts(source, model, *copy.layout, seed));
    write_weights(draft / adapter_weights_file, *copy.layout, reader_of(*copy.tensors), StorageType::fp32,
                  StoredForm::nested(saved_adapter_names(source, model)));
  });
}

void export_merged(const ModelSource& source, const NamedTensors& adapter, const LoraSettings& lora, std::uint64_t seed,
                   StorageType type, const std::filesystem::path& folder, Head head) {
  const ComputeScope scope;
  const ModelLayout model(read_architecture(source), head);
  const AdapterCopy copy(model, adapter, lora_alpha(source, lora));
  const ModelSource exported = copy.layout->projections.contains(policy_head_name) ? untied(source) : source;
  const ModelLayout layout(read_architecture(exported), head);
  const SlotReader stored = base_reader(source, model, seed);
  const SlotReader base = [&](const TensorSlot& slot) {
    return stored(slot.module == layout.head ? model.modules[model.head].front() : slot);
  };
  write_folder(folder, [&](const std::filesystem::path& draft) {
    write_model(draft, exported, layout, merged_reader(base, copy.layout, reader_of(*copy.tensors)), type);
  });
}

}  // namespace troupe
