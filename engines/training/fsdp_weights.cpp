#include "engines/training/fsdp_weights.h"

#include <c10/core/GradMode.h>

#include <algorithm>
#include <utility>

#include "engines/ops/common/autograd.h"
#include "engines/ops/tensor_options.h"
#include "engines/training/transient_tensor.h"

namespace troupe {
namespace {

/// Reallocates the tensor's storage in place, so that every view follows, including those that autograd has saved.
void set_bytes(const at::Tensor& tensor, std::size_t bytes) {
  const c10::Storage& storage = tensor.storage();
  storage.set_data_ptr_noswap(storage.allocator()->allocate(bytes));
  storage.set_nbytes(bytes);
}

}  // namespace

FsdpWeights::FsdpWeights(const std::shared_ptr<const ModelLayout>& model, const ModelWeights& shards, const Mesh& mesh,
                         Placement placement)
    : dp_group_(mesh.dp_group), layers_(model->layers.size()) {
  const std::shared_ptr<const TensorLayout> layout = shard_of(model, {.tp = mesh.sharding.tp});
  std::vector<LinearWeights> modules;
  for (ModuleId id = 0; id < layout->modules.size(); ++id) {
    LinearWeights& module = modules.emplace_back(shards.module(id));
    if (!shards.layout().modules[id].front().shard.fsdp) continue;
    const std::optional<Index> layer = model->specs[id].layer;
    Unit& unit = layer ? layers_[*layer] : outside_;
    const auto gather = [&](at::Tensor& tensor, Index rows) {
      std::vector<Index> shape = tensor.sizes().vec();
      shape[0] *= dp_group_->size();
      const at::Tensor padded = transient_tensor(shape, tensor_options(placement));
      unit.tensors.push_back({.shard = tensor, .padded = padded, .used = padded.narrow(0, 0, rows).variable_data()});
      set_bytes(padded, 0);
      tensor = unit.tensors.back().used;
    };
    module.casts.reset();  // A cast would keep the whole of what is gathered.
    const Index rows = layout->rows(id);
    if (module.packed_by != nullptr) module.packed_rows = rows;
    gather(module.weight, module.packed_by != nullptr ? ceil_div(rows, panel_width) : rows);
    if (module.bias.defined()) gather(module.bias, rows);
  }
  weights_ = std::make_shared<ModelWeights>(layout, std::move(modules));
}

void FsdpWeights::fetch(Unit& unit) {
  if (unit.arrival) return;
  for (const Gathered& tensor : unit.tensors) {
    set_bytes(tensor.padded, tensor.padded.nbytes());
    tensor.used.requires_grad_(tensor.shard.requires_grad());
    last_work_ = dp_group_->all_gather(cast_weights(tensor.shard, tensor.padded.scalar_type()), tensor.padded);
  }
  unit.arrival = last_work_;
}

void FsdpWeights::free(Unit& unit) {
  if (!unit.arrival) return;
  dp_group_->wait(*unit.arrival);
  unit.arrival.reset();
  for (const Gathered& tensor : unit.tensors) set_bytes(tensor.padded, 0);
}

void FsdpWeights::open_gradient(Unit& unit) {
  for (Gathered& tensor : unit.tensors) {
    if (!tensor.shard.requires_grad()) continue;
    tensor.gradient = transient_tensor(tensor.padded.sizes(), tensor.padded.options().dtype(at::kFloat)).zero_();
    tensor.used.mutable_grad() = tensor.gradient.narrow(0, 0, tensor.used.size(0));
  }
}

void FsdpWeights::send_gradient(Unit& unit) {
  for (Gathered& tensor : unit.tensors) {
    if (!tensor.gradient.defined()) continue;
    tensor.used.mutable_grad().reset();
    last_work_ = dp_group_->reduce_scatter(std::exchange(tensor.gradient, {}), gradient_of(tensor.shard));
  }
}

void FsdpWeights::move_to(Index layer, Index next) {
  for (Index other = 0; other < std::ssize(layers_); ++other) {
    if (other != layer && other != next) free(layers_[other]);
  }
  fetch(layers_[layer]);
  if (next >= 0 && next < std::ssize(layers_)) fetch(layers_[next]);
  dp_group_->wait(layers_[layer].arrival.value());
}

void FsdpWeights::begin() {
  fetch(outside_);
  fetch(layers_.front());
  dp_group_->wait(outside_.arrival.value());
  if (c10::GradMode::is_enabled()) open_gradient(outside_);
}

void FsdpWeights::before_layer(Index layer, const at::Tensor& delta) {
  if (layer > 0 && delta.requires_grad()) {
    // `delta` is the last thing that the layer before made, and autograd runs the newest operations first. So when this
    // hook runs, the backward pass of all later layers is done.
    delta.register_hook([this, layer](const at::Tensor&) {
      if (layer < std::ssize(layers_)) send_gradient(layers_[layer]);
      move_to(layer - 1, layer - 2);
      open_gradient(layers_[layer - 1]);
    });
  }
  if (layer < std::ssize(layers_)) move_to(layer, layer + 1);
}

void FsdpWeights::end_pass() {
  for (Unit& layer : layers_) send_gradient(layer);
}

void FsdpWeights::end() {
  for (Unit& layer : layers_) free(layer);
  free(outside_);
  send_gradient(outside_);
  dp_group_->wait(last_work_);
}

}  // namespace troupe
