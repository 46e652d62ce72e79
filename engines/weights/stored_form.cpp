#include "engines/weights/stored_form.h"

#include <fmt/format.h>

#include <algorithm>

#include "engines/support/interrupt.h"

namespace troupe {

StoredForm::StoredForm(const std::vector<StoredTensor>& stored, const TensorLayout& layout, const ModuleNames& names) {
  for (const StoredTensor& tensor : stored) {
    const auto is_under = [&](const std::string& prefix) { return !prefix.empty() && tensor.name.starts_with(prefix); };
    if (std::ranges::any_of(names.carried, is_under)) carried.push_back(tensor);
    if (!is_under(names.nested_base)) continue;
    own_base = names.base;
    base = names.nested_base;
    if (!names.nested_head.empty()) head = names.nested_head + ".weight";
  }
  for (const std::vector<TensorSlot>& slots : layout.modules) {
    if (slots.front().expert_names.empty()) continue;
    by_expert = true;
    const std::string first = parts(slots.front()).front().name;
    // Checkpoints of the bare transformer lack the start of each name.
    by_expert = std::ranges::any_of(
        stored, [&](const StoredTensor& tensor) { return tensor.name == first || names.base + tensor.name == first; });
    break;
  }
}

StoredForm StoredForm::nested(const ModuleNames& names) {
  return {{{.name = names.nested_base}}, {}, names};
}

std::string StoredForm::stored_name(const std::string& name) const {
  if (name == StoredForm().head) return head;
  return name.starts_with(own_base) ? base + name.substr(own_base.size()) : name;
}

std::vector<StoredTensor> StoredForm::parts(const TensorSlot& slot, const std::string& dtype) const {
  const std::string name = stored_name(slot.name);
  if (!by_expert || slot.expert_names.empty()) return {{.name = name, .dtype = dtype, .shape = slot.stored_shape()}};
  const std::vector<Index> shape{slot.shape[0] / slot.experts / std::ssize(slot.expert_names), slot.shape[1]};
  std::vector<StoredTensor> all;
  for (Index expert = 0; expert < slot.experts; ++expert) {
    for (const std::string& part : slot.expert_names) {
      all.push_back({.name = fmt::format("{}.{}.{}.weight", name.substr(0, name.rfind('.')), expert, part),
                     .dtype = dtype,
                     .shape = shape});
    }
  }
  return all;
}

void StoredForm::copy_carried(const std::function<void(std::string_view)>& sink) const {
  for (const StoredTensor& tensor : carried) {
    throw_if_interrupted();
    std::string bytes(tensor.bytes, '\0');
    tensor.read(bytes.data());
    sink(bytes);
  }
}

at::Tensor to_stored(const TensorSlot& slot, const at::Tensor& values) {
  return (slot.stored_transposed ? values.reshape({slot.transposed_rows(), -1}).t() : values).contiguous();
}

at::Tensor from_stored(const TensorSlot& slot, const at::Tensor& stored) {
  return (slot.stored_transposed ? stored.view({-1, slot.transposed_rows()}).t() : stored).reshape(slot.shape);
}

}  // namespace troupe
