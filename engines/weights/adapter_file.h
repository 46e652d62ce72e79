#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "engines/weights/adapter_layout.h"
#include "engines/weights/safetensors.h"

namespace troupe {

/// A PEFT file that has been checked to hold an adapter for a model. Only a value head may be absent.
class AdapterFile {
 public:
  /// Reads only the header. The source must have `adapter_weights`. Throws InputError.
  AdapterFile(const ModelSource& source, const ModelLayout& model);

  [[nodiscard]] const std::shared_ptr<const AdapterLayout>& layout() const { return layout_; }

  /// Null if there is none.
  [[nodiscard]] const StoredTensor* find(const std::string& name) const;

  /// Beside an adapter of the head, peft saves the base's own embedding or head. These pair each such copy with its
  /// original.
  [[nodiscard]] const std::vector<std::pair<StoredTensor, TensorSlot>>& copies() const { return copies_; }

 private:
  std::shared_ptr<const AdapterLayout> layout_;
  std::map<std::string, StoredTensor> tensors_;
  std::vector<std::pair<StoredTensor, TensorSlot>> copies_;
};

}  // namespace troupe
