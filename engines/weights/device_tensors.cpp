#include "engines/weights/device_tensors.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/util/accumulate.h>

#include <memory>
#include <stdexcept>

#include "engines/ops/common/tensors.h"
#include "engines/support/tensor_pieces.h"

namespace troupe {
namespace {

at::Tensor join(const std::vector<JoinedTensors::Source>& sources) {
  at::Tensor whole;
  for (const auto& [shard, piece] : sources) {
    const at::Tensor part = read_tensor(*shard, piece.name());
    if (!whole.defined()) whole = at::empty(piece.shape, part.options());
    whole.view({piece.shape[0], -1})
        .narrow(0, piece.rows.first, piece.rows.count)
        .narrow(1, piece.columns.first, piece.columns.count)
        .copy_(part.reshape({piece.rows.count, piece.columns.count}));
  }
  return whole;
}

}  // namespace

at::Tensor as_tensor(TensorData data) {
  const auto owned = std::make_shared<TensorData>(std::move(data));
  if (std::ssize(owned->values) != c10::multiply_integers(owned->shape)) {
    throw std::invalid_argument("a tensor's values do not fill its shape");
  }
  // The deleter owns the values.
  return at::from_blob(
      owned->values.data(), owned->shape, [owned](void* /*values*/) {}, at::device(at::kCPU).dtype(at::kFloat));
}

TensorData DeviceTensors::read(const std::string& name) const {
  const at::Tensor host = tensor(name).to(at::kCPU).to(at::kFloat).contiguous();
  return {.shape = host.sizes().vec(), .values = {floats(host), floats(host) + host.numel()}};
}

at::Tensor read_tensor(const NamedTensors& tensors, const std::string& name) {
  if (const auto* const in_place = dynamic_cast<const DeviceTensors*>(&tensors)) return in_place->tensor(name);
  const auto* const joined = dynamic_cast<const JoinedTensors*>(&tensors);
  if (joined != nullptr && dynamic_cast<const DeviceTensors*>(joined->sources(name).front().shard) != nullptr) {
    return join(joined->sources(name));
  }
  return as_tensor(tensors.read(name));
}

}  // namespace troupe
