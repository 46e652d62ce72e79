#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "engines/model/layout.h"
#include "engines/weights/safetensors.h"

namespace troupe {

/// How some files hold a model, where its family allows several ways. What is saved follows the files that it came
/// from, so that it loads wherever they did.
struct StoredForm {
  /// The layout's own names, and nothing else.
  StoredForm() = default;
  StoredForm(const std::vector<StoredTensor>& stored, const TensorLayout& layout, const ModuleNames& names);

  /// That of a whole checkpoint, without the tensors that it carries.
  static StoredForm nested(const ModuleNames& names);

  [[nodiscard]] std::string stored_name(const std::string& name) const;

  /// The names and shapes of the tensors that hold a slot. Their values lie end to end in it.
  [[nodiscard]] std::vector<StoredTensor> parts(const TensorSlot& slot, const std::string& dtype = {}) const;

  /// Gives `sink` the bytes of the carried tensors, in order.
  void copy_carried(const std::function<void(std::string_view)>& sink) const;

  std::string own_base;
  std::string base;                                              ///< What stands for `own_base` at the start of a name.
  std::string head = std::string(policy_head_name) + ".weight";  ///< The stored name of the policy's head.
  bool by_expert = false;                                        ///< Each expert has tensors of its own.
  std::vector<StoredTensor> carried;  ///< They belong to other parts of the checkpoint, such as a vision tower.
};

/// From a slot's `shape` to the order of its values in a file, and back.
at::Tensor to_stored(const TensorSlot& slot, const at::Tensor& values);
at::Tensor from_stored(const TensorSlot& slot, const at::Tensor& stored);

}  // namespace troupe
