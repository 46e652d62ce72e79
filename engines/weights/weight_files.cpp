#include "engines/weights/weight_files.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "engines/support/error.h"

namespace troupe {
namespace {

constexpr std::size_t max_listed = 10;

/// A tied or replaced policy head, and buffers that transformers rebuilds, may be in the files and go unused.
bool may_go_unused(const std::string& name, const ModelLayout& layout, const StoredForm& form) {
  return name == form.head || std::ranges::any_of(layout.architecture.names.buffers,
                                                  [&](const std::string& ending) { return name.ends_with(ending); });
}

void check_tensor(const StoredTensor& tensor, const std::vector<Index>& shape, std::vector<std::string>& problems) {
  if (float_bytes(tensor.dtype) == 0) {
    problems.push_back(fmt::format("{}: tensor {} has the unsupported type {}; use a model in fp32, fp16 or bf16",
                                   tensor.file.string(), tensor.name, tensor.dtype));
  } else if (tensor.shape != shape) {
    problems.push_back(fmt::format("{}: tensor {} has shape {}, but config.json implies {}; use the matching config",
                                   tensor.file.string(), tensor.name, tensor.shape, shape));
  }
}

}  // namespace

WeightFiles::WeightFiles(const std::vector<std::filesystem::path>& files, const ModelLayout& layout)
    : base_(layout.architecture.names.base) {
  std::vector<std::string> problems;
  std::vector<StoredTensor> listed;
  for (const auto& file : files) {
    for (const StoredTensor& tensor : list_safetensors(file)) {
      listed.push_back(tensor);
      if (tensors_.emplace(tensor.name, tensor).second) continue;
      problems.push_back(fmt::format("{}: tensor {} is in {} too; save the model again into an empty folder",
                                     file.string(), tensor.name, tensors_[tensor.name].file.string()));
    }
  }
  form_ = {listed, layout, layout.architecture.names};
  for (const StoredTensor& tensor : form_.carried) tensors_.erase(tensor.name);
  // Of two tied tensors, safetensors' save_model keeps the head.
  const std::string embedding = form_.parts(layout.modules[layout.tokens].front()).front().name;
  if (layout.architecture.tied_head && find(embedding) == nullptr) {
    if (auto head = tensors_.extract(form_.head)) tensors_[embedding] = head.mapped();
  }
  const std::string place = (files.size() == 1 ? files.front() : files.at(0).parent_path()).string();
  std::set<std::string> used;
  for (const TensorSlot& slot : layout.slots()) {
    for (const StoredTensor& part : form_.parts(slot)) {
      if (const StoredTensor* const tensor = find(part.name)) {
        used.insert(tensor->name);
        check_tensor(*tensor, part.shape, problems);
      } else if (layout.head_kind != Head::value || slot.module != layout.head) {
        problems.push_back(fmt::format("{}: tensor {} is missing; download or save the model again", place, part.name));
      }
    }
  }
  for (const auto& [name, tensor] : tensors_) {
    if (used.contains(tensor.name) || may_go_unused(name, layout, form_)) continue;
    problems.push_back(fmt::format("{}: tensor {} has no place in the model of config.json; use the matching config",
                                   tensor.file.string(), name));
  }
  if (problems.size() > max_listed) {
    const std::size_t more = problems.size() - max_listed;
    problems.resize(max_listed);
    problems.push_back(fmt::format("and {} more", more));
  }
  if (!problems.empty()) throw InputError(fmt::format("{}", fmt::join(problems, "\n")));
}

std::vector<StoredTensor> WeightFiles::parts(const TensorSlot& slot) const {
  std::vector<StoredTensor> found;
  for (const StoredTensor& part : form_.parts(slot)) {
    if (const StoredTensor* const tensor = find(part.name)) found.push_back(*tensor);
  }
  return found;
}

const StoredTensor* WeightFiles::find(const std::string& name) const {
  auto found = tensors_.find(name);
  if (found == tensors_.end() && name.starts_with(base_)) found = tensors_.find(name.substr(base_.size()));
  return found != tensors_.end() ? &found->second : nullptr;
}

}  // namespace troupe
