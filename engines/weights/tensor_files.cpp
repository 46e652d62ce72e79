#include "engines/weights/tensor_files.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <map>
#include <stdexcept>
#include <system_error>

#include "engines/support/descriptor.h"
#include "engines/support/interrupt.h"
#include "engines/weights/finite_weights.h"
#include "engines/weights/safetensors.h"

namespace troupe {
namespace {

constexpr const char* stored_type = "F32";

class Slots {
 public:
  explicit Slots(const TensorLayout& layout) {
    for (const TensorSlot& slot : layout.slots()) slots_.emplace(slot.name, slot);
  }

  [[nodiscard]] const TensorSlot& at(const std::string& name) const {
    const auto found = slots_.find(name);
    if (found == slots_.end()) throw std::out_of_range("the model has no tensor " + name);
    return found->second;
  }

 private:
  std::map<std::string, TensorSlot> slots_;
};

/// Transposes the values as a matrix of `rows`.
std::vector<float> transposed(const std::vector<float>& values, Index rows) {
  constexpr Index band = 16;  // Rows that are moved together, so that whole cache lines are written.
  const Index columns = std::ssize(values) / rows;
  std::vector<float> result(values.size());
  const float* const from = values.data();
  float* const to = result.data();
  for (Index first = 0; first < rows; first += band) {
    const Index last = std::min(rows, first + band);
    for (Index column = 0; column < columns; ++column) {
      for (Index row = first; row < last; ++row) to[column * rows + row] = from[row * columns + column];
    }
  }
  return result;
}

class TensorFile final : public NamedTensors {
 public:
  TensorFile(const std::filesystem::path& file, const TensorLayout& layout, const ModuleNames& names) : slots_(layout) {
    std::vector<StoredTensor> listed = list_safetensors(file);
    std::ranges::sort(listed, {}, &StoredTensor::offset);
    const StoredForm form(listed, layout, names);
    std::map<std::string, std::string> slot_starting_at;
    for (const TensorSlot& slot : layout.slots()) slot_starting_at.emplace(form.parts(slot).front().name, slot.name);
    const auto end = listed.end() - std::ssize(form.carried);
    for (auto next = listed.begin(); next != end;) {
      const auto found = slot_starting_at.find(next->name);
      const TensorSlot& slot = slots_.at(found != slot_starting_at.end() ? found->second : next->name);
      StoredTensor whole{.file = file, .offset = next->offset};
      for (const StoredTensor& part : form.parts(slot)) {
        if (next == end || next->name != part.name || next->dtype != stored_type || next->shape != part.shape ||
            next->offset != whole.offset + whole.bytes) {
          throw std::runtime_error(file.string() + ": tensor " + part.name + " belongs to another model");
        }
        whole.bytes += next++->bytes;
      }
      names_.push_back(slot.name);
      stored_.emplace(slot.name, whole);
    }
    const std::string failure = file.string() + ": cannot be read";
    descriptor_ = Descriptor(::open(file.c_str(), O_RDONLY | O_CLOEXEC), failure.c_str());
  }

  [[nodiscard]] std::vector<std::string> names() const override { return names_; }

  [[nodiscard]] TensorData read(const std::string& name) const override {
    const auto found = stored_.find(name);
    if (found == stored_.end()) throw std::out_of_range("the checkpoint has no tensor " + name);
    const StoredTensor& stored = found->second;
    const TensorSlot& slot = slots_.at(name);
    TensorData data{.shape = slot.shape,
                    .values = std::vector<float>(static_cast<std::size_t>(stored.bytes) / sizeof(float))};
    char* const bytes = reinterpret_cast<char*>(data.values.data());
    for (std::int64_t done = 0; done < stored.bytes;) {
      const ssize_t count =
          ::pread(descriptor_.get(), bytes + done, static_cast<std::size_t>(stored.bytes - done), stored.offset + done);
      if (count > 0) {
        done += count;
      } else if (const int reason = count == 0 ? ENODATA : errno; reason != EINTR) {
        throw std::system_error(reason, std::generic_category(),
                                stored.file.string() + ": tensor " + name + " cannot be read");
      }
    }
    if (slot.stored_transposed) data.values = transposed(data.values, std::ssize(data.values) / slot.transposed_rows());
    return data;
  }

 private:
  Slots slots_;
  std::vector<std::string> names_;
  std::map<std::string, StoredTensor> stored_;
  Descriptor descriptor_;
};

}  // namespace

void stream_tensors(const TensorLayout& layout, const NamedTensors& tensors, const ByteSink& sink,
                    const StoredForm& form) {
  const Slots slots(layout);
  const std::vector<std::string> names = tensors.names();
  std::vector<StoredTensor> header;
  for (const std::string& name : names) {
    std::ranges::move(form.parts(slots.at(name), stored_type), std::back_inserter(header));
  }
  header.insert(header.end(), form.carried.begin(), form.carried.end());
  sink(safetensors_header(header));
  for (const std::string& name : names) {
    throw_if_interrupted();
    const TensorSlot& slot = slots.at(name);
    TensorData data = tensors.read(name);
    Index count = 1;
    for (const Index size : slot.shape) count *= size;
    if (data.shape != slot.shape || std::ssize(data.values) != count) {
      throw std::invalid_argument("tensor " + name + " belongs to another model");
    }
    if (!std::ranges::all_of(data.values, [](float value) { return std::isfinite(value); })) throw NotFiniteError(name);
    if (slot.stored_transposed) data.values = transposed(data.values, slot.transposed_rows());
    sink({reinterpret_cast<const char*>(data.values.data()), data.values.size() * sizeof(float)});
  }
  form.copy_carried(sink);
}

std::shared_ptr<const NamedTensors> open_tensors(const std::filesystem::path& file, const TensorLayout& layout,
                                                 const ModuleNames& names) {
  return std::make_shared<TensorFile>(file, layout, names);
}

}  // namespace troupe
