#include "engines/weights/adapter_file.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "engines/hub/adapter_source.h"
#include "engines/support/error.h"
#include "engines/weights/adapter_config.h"
#include "engines/weights/adapter_targets.h"

namespace troupe {

AdapterFile::AdapterFile(const ModelSource& source, const ModelLayout& model) {
  const std::filesystem::path file = adapter_weights(source).value();
  const auto refuse = [&](const std::string& name, const std::string& problem) {
    throw InputError(fmt::format("{}: tensor {} {}", file.string(), name, problem));
  };
  const std::string head = fmt::format("{}{}.", adapter_prefix, policy_head_name);
  const TensorSlot& table = model.modules[model.tokens].front();
  std::vector<std::string> names;
  check_target_parameters(source);
  const ModuleNames& module_names = model.architecture.names;
  const std::string nested = std::string(adapter_prefix) + module_names.nested_base;
  StoredForm form;
  for (StoredTensor& tensor : list_safetensors(file)) {
    // An adapter that was made on the whole of a model that also sees has longer names.
    if (!module_names.nested_base.empty() && tensor.name.starts_with(nested)) {
      form = StoredForm::nested(module_names);
      tensor.name.replace(adapter_prefix.size(), module_names.nested_base.size(), module_names.base);
    }
    if (model.head_kind == Head::value && tensor.name.starts_with(head)) continue;
    if (tensor.name == head + "base_layer.weight" || tensor.name == head + "weight") {
      copies_.emplace_back(tensor, model.modules[model.head].front());
    } else if (tensor.name == std::string(adapter_prefix) + table.name) {
      copies_.emplace_back(tensor, table);
    } else {
      names.push_back(tensor.name);
      tensors_.emplace(tensor.name, tensor);
    }
  }
  const AdapterConfig config = read_adapter_config(source);
  layout_ = std::make_shared<AdapterLayout>(model, projections_in(model, names), config.rank, config.alpha);

  std::set<std::string> unused(names.begin(), names.end());
  for (const TensorSlot& slot : layout_->slots()) {
    const StoredTensor* const tensor = find(slot.name);
    if (tensor == nullptr && layout_->value_head && slot.module == layout_->value_head->own) continue;
    if (tensor == nullptr) {
      refuse(slot.name, "is missing; save the adapter again");
    } else if (float_bytes(tensor->dtype) == 0 || tensor->shape != slot.stored_shape()) {
      refuse(slot.name, fmt::format("is {} {}, but its rank and base imply floats of shape {}; check {}", tensor->dtype,
                                    tensor->shape, slot.stored_shape(), adapter_config_file));
    }
    unused.erase(slot.name);
  }
  if (!unused.empty()) {
    refuse(*unused.begin(), "is not LoRA for a linear layer of " + base_name(source) +
                                "; check the base, or merge the adapter in peft and use the merged model");
  }
  if (layout_->projections.empty()) throw InputError(file.string() + ": adapts no layer; save the adapter again");
  check_adapter_targets(source, model, layout_->projections, form);
}

const StoredTensor* AdapterFile::find(const std::string& name) const {
  const auto found = tensors_.find(name);
  return found != tensors_.end() ? &found->second : nullptr;
}

}  // namespace troupe
