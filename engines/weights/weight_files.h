#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "engines/model/layout.h"
#include "engines/weights/stored_form.h"

namespace troupe {

/// Safetensors files that have been checked to hold exactly the tensors of a layout, besides those that its family
/// carries. Only a value head may be absent.
class WeightFiles {
 public:
  /// Reads the headers alone. Throws InputError.
  WeightFiles(const std::vector<std::filesystem::path>& files, const ModelLayout& layout);

  /// Null if there is none.
  [[nodiscard]] const StoredTensor* find(const std::string& name) const;

  [[nodiscard]] const StoredTensor* policy_head() const { return find(form_.head); }

  /// The tensors whose values make up a slot, end to end. None if it is absent.
  [[nodiscard]] std::vector<StoredTensor> parts(const TensorSlot& slot) const;

 private:
  StoredForm form_;
  std::string base_;
  std::map<std::string, StoredTensor> tensors_;
};

}  // namespace troupe
