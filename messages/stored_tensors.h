#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "messages/weights.h"

namespace troupe {

/// Tensors in plain vectors, as they arrive from another process.
class StoredTensors final : public NamedTensors {
 public:
  explicit StoredTensors(std::map<std::string, TensorData> tensors) : tensors_(std::move(tensors)) {}

  [[nodiscard]] std::vector<std::string> names() const override {
    std::vector<std::string> result;
    result.reserve(tensors_.size());
    for (const auto& [name, tensor] : tensors_) result.push_back(name);
    return result;
  }

  [[nodiscard]] TensorData read(const std::string& name) const override { return tensors_.at(name); }

 private:
  std::map<std::string, TensorData> tensors_;
};

inline std::shared_ptr<const NamedTensors> store_tensors(const NamedTensors& tensors) {
  std::map<std::string, TensorData> stored;
  for (const std::string& name : tensors.names()) stored.emplace(name, tensors.read(name));
  return std::make_shared<StoredTensors>(std::move(stored));
}

}  // namespace troupe
