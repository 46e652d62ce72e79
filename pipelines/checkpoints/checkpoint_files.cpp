#include "pipelines/checkpoints/checkpoint_files.h"

#include <nlohmann/json.hpp>

#include <set>

#include "engines/hub/adapter_source.h"
#include "engines/model/families/families.h"
#include "engines/support/append_file.h"
#include "engines/support/durable.h"
#include "engines/support/files.h"
#include "engines/weights/adapter_config.h"
#include "engines/weights/model_files.h"
#include "engines/weights/safetensors.h"
#include "engines/weights/tensor_files.h"
#include "pipelines/checkpoints/checksum.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr const char* loop_file = "loop.json";

using TensorsMember = std::shared_ptr<const NamedTensors> TrainerState::*;

/// Adam's moments have a folder of their own, since some loaders take every safetensors file beside config.json for
/// weights.
std::vector<std::pair<const char*, TensorsMember>> tensor_files(const LoraSettings& lora) {
  return {{lora.rank > 0 ? adapter_weights_file : "model.safetensors", &TrainerState::weights},
          {"optimizer/first_moments.safetensors", &TrainerState::first_moments},
          {"optimizer/second_moments.safetensors", &TrainerState::second_moments}};
}

std::string prefix_of(Head head) {
  return head == Head::value ? "critic/" : "";
}

std::string saved_config(const std::string& text, Head head) {
  auto config = nlohmann::ordered_json::parse(config_with_type(text, StorageType::fp32));
  if (head == Head::value) {
    // To transformers, a critic is a token classifier with one label.
    config["id2label"] = {{"0", "value"}};
    config["label2id"] = {{"value", 0}};
  }
  return config.dump(2) + "\n";
}

/// What is saved of a trainer: a Hugging Face folder, or with LoRA a PEFT one.
struct SavedForm {
  TensorLayout layout;
  std::map<std::string, std::string> texts;
  ModuleNames names;
  StoredForm stored;  ///< Of the weights. Moments have the layout's own.
};

/// An adapter's targets come from its `tensor_names`, since the folder that the run started from may be gone.
SavedForm saved_form(const CheckpointModels& models, Head head, std::vector<std::string> tensor_names) {
  const ModelSource& source = head == Head::value ? models.critic.value() : models.policy;
  const ModelLayout model(read_architecture(source), models.is_reward_model ? Head::value : head);
  if (models.lora.rank > 0) {
    const ModuleNames names = saved_adapter_names(source, model);
    for (std::string& name : tensor_names) {
      if (!names.nested_base.empty() && name.starts_with(names.nested_base))
        name.replace(0, names.nested_base.size(), names.base);
    }
    const AdapterLayout adapter(model, projections_in(model, tensor_names), models.lora.rank,
                                lora_alpha(source, models.lora));
    return {.layout = {adapter.modules},
            .texts = adapter_texts(source, model, adapter, models.seed),
            .names = names,
            .stored = StoredForm::nested(names)};
  }
  SavedForm form{.layout = {model.modules},
                 .texts = files_to_save(source),
                 .names = model.architecture.names,
                 .stored = stored_form_of(source, model)};
  form.texts.erase(adapter_config_file);
  form.texts["config.json"] = saved_config(source.files.at("config.json"), head);
  return form;
}

/// Checksums each file as it is written, so that nothing is read back.
class Draft {
 public:
  Draft(fs::path folder, Manifest& manifest) : folder_(std::move(folder)), manifest_(manifest) {}

  void add_text(const std::string& name, std::string_view text) {
    add(name, [text](const ByteSink& sink) { sink(text); });
  }

  void add_trainer(const TrainerState& state, const CheckpointModels& models, Head head) {
    const SavedForm form =
        saved_form(models, head, state.weights ? state.weights->names() : std::vector<std::string>());
    for (const auto& [name, text] : form.texts) add_text(prefix_of(head) + name, text);
    for (const auto& [name, member] : tensor_files(models.lora)) {
      const NamedTensors* const tensors = (state.*member).get();
      if (tensors == nullptr) continue;
      const StoredForm stored = member == &TrainerState::weights ? form.stored : StoredForm();
      add(prefix_of(head) + name, [&](const ByteSink& sink) { stream_tensors(form.layout, *tensors, sink, stored); });
    }
  }

  void seal() {
    add_text(manifest_file, render_manifest(manifest_));
    for (const fs::path& folder : folders_) sync_to_disk(folder);
  }

 private:
  void add(const std::string& name, const std::function<void(const ByteSink&)>& produce) {
    const fs::path path = folder_ / name;
    if (folders_.insert(path.parent_path()).second) fs::create_directories(path.parent_path());
    AppendFile file(path);
    file.cut_to(0);
    Checksum sum;
    std::uint64_t size = 0;
    produce([&](std::string_view bytes) {
      file.append(bytes);
      sum.add(bytes);
      size += bytes.size();
    });
    file.sync();
    manifest_.files[name] = {.bytes = size, .checksum = sum.text()};
  }

  fs::path folder_;
  Manifest& manifest_;
  std::set<fs::path> folders_;
};

TrainerState read_trainer(const WholeCheckpoint& whole, const CheckpointModels& models, Head head,
                          std::int64_t updates) {
  std::vector<std::string> adapter_names;
  if (models.lora.rank > 0) {
    for (const StoredTensor& tensor : list_safetensors(whole.folder / (prefix_of(head) + adapter_weights_file))) {
      adapter_names.push_back(tensor.name);
    }
  }
  const SavedForm form = saved_form(models, head, std::move(adapter_names));
  TrainerState state{.updates = updates};
  for (const auto& [name, member] : tensor_files(models.lora)) {
    const std::string file = prefix_of(head) + name;
    if (whole.manifest.files.contains(file)) state.*member = open_tensors(whole.folder / file, form.layout, form.names);
  }
  return state;
}

}  // namespace

void write_checkpoint(const fs::path& folder, const Checkpoint& checkpoint, const CheckpointModels& models,
                      const std::map<std::string, std::string>& notes) {
  Manifest manifest{.step = checkpoint.step, .name = checkpoint.name, .policy_updates = checkpoint.policy.updates};
  Draft draft(folder, manifest);
  draft.add_trainer(checkpoint.policy, models, models.head);
  if (checkpoint.critic) {
    manifest.critic_updates = checkpoint.critic->updates;
    draft.add_trainer(*checkpoint.critic, models, Head::value);
  }
  draft.add_text(loop_file, checkpoint.loop);
  for (const auto& [name, text] : notes) draft.add_text(name, text);
  draft.seal();
}

Checkpoint read_checkpoint(const WholeCheckpoint& whole, const CheckpointModels& models) {
  const Manifest& manifest = whole.manifest;
  Checkpoint checkpoint{.step = manifest.step,
                        .name = manifest.name,
                        .policy = read_trainer(whole, models, models.head, manifest.policy_updates),
                        .loop = read_file(whole.folder / loop_file)};
  if (manifest.critic_updates) {
    checkpoint.critic = read_trainer(whole, models, Head::value, *manifest.critic_updates);
  }
  return checkpoint;
}

}  // namespace troupe
