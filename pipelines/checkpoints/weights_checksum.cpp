#include "pipelines/checkpoints/weights_checksum.h"

#include <algorithm>
#include <iterator>
#include <vector>

#include "engines/support/interrupt.h"
#include "engines/weights/safetensors.h"
#include "pipelines/checkpoints/checksum.h"

namespace troupe {
namespace {

std::vector<StoredTensor> tensors_by_name(const ModelSource& source) {
  std::vector<StoredTensor> tensors;
  for (const auto& file : source.weight_files) std::ranges::move(list_safetensors(file), std::back_inserter(tensors));
  std::ranges::sort(tensors, {}, &StoredTensor::name);
  return tensors;
}

/// Up to `most` of the tensor's bytes, from `start` on.
std::string bytes_of(StoredTensor tensor, std::int64_t start, std::int64_t most) {
  throw_if_interrupted();
  tensor.offset += start;
  tensor.bytes = std::min(tensor.bytes - start, most);
  std::string bytes(static_cast<std::size_t>(tensor.bytes), '\0');
  tensor.read(bytes.data());
  return bytes;
}

}  // namespace

std::string weights_checksum(const ModelSource& source) {
  if (source.random_weights) return source.name;
  constexpr std::int64_t piece_bytes = 1 << 22;
  Checksum sum;
  for (const StoredTensor& tensor : tensors_by_name(source)) {
    sum.add_field(tensor.name);
    for (std::int64_t start = 0; start < tensor.bytes; start += piece_bytes) {
      sum.add_field(bytes_of(tensor, start, piece_bytes));
    }
  }
  return sum.text();
}

std::string sampled_weights_checksum(const ModelSource& source) {
  if (source.random_weights) return source.name;
  constexpr std::int64_t sampled_bytes = 1 << 16;
  Checksum sum;
  for (const StoredTensor& tensor : tensors_by_name(source)) sum.add_field(bytes_of(tensor, 0, sampled_bytes));
  return "fingerprint " + sum.text().substr(0, 16);
}

}  // namespace troupe
