#include "engines/weights/model_weights.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <set>
#include <stdexcept>

#include "engines/ops/common/tensors.h"
#include "engines/ops/cpu/cpu_ops.h"
#include "engines/ops/cpu/matrix_product.h"
#include "engines/ops/cpu/unpack.h"
#include "engines/ops/tensor_options.h"
#include "engines/support/interrupt.h"

namespace troupe {
namespace {

[[noreturn]] void refuse_shape(const TensorSlot& slot) {
  throw std::invalid_argument("tensor " + slot.name + " belongs to another model");
}

/// Avoids LibTorch's threads where it can, since weights also arrive on threads that are outside the core budget.
void copy_values(const at::Tensor& from, const at::Tensor& to) {
  if (from.is_cpu() && to.is_cpu() && from.dtype() == to.dtype() && from.is_contiguous()) {
    std::memcpy(to.data_ptr(), from.data_ptr(), to.nbytes());
  } else {
    to.copy_(to.scalar_type() == at::kBFloat16 ? cast_weights(from, at::kBFloat16) : from);
  }
}

/// Whether each of a module's matrices can go straight into its own panels.
bool packs_in_place(const std::vector<TensorSlot>& slots) {
  return slots.front().shape.size() == 2 &&
         std::ranges::all_of(slots, [](const TensorSlot& slot) { return slot.first_row % panel_width == 0; });
}

void pack_slot(const TensorSlot& slot, const at::Tensor& values, const LinearWeights& module) {
  const at::Tensor dense = values.to(at::kCPU, at::kFloat).contiguous();
  const Index columns = slot.shape[1];
  pack_weight({.data = floats(dense), .rows = slot.shape[0], .columns = columns},
              {.kernels = module.packed_by,
               .data = floats(module.weight) + slot.first_row * columns,
               .outputs = slot.shape[0],
               .inputs = columns});
}

}  // namespace

LinearWeights read_module(const std::vector<TensorSlot>& slots, const SlotReader& reader, Placement placement,
                          Keep keep) {
  throw_if_interrupted();
  at::TensorOptions options = tensor_options(placement);
  const ComputeType type = slots.front().exact ? ComputeType::fp32 : placement.dtype;
  const CpuKernels* const kernels = cpu::kernels_for(options, type);
  if (slots.front().exact) options = options.dtype(at::kFloat);
  if (keep == Keep::fp32_on_host) options = at::device(at::kCPU).dtype(at::kFloat);
  const Index rows = slots.back().first_row + slots.back().shape[0];
  LinearWeights module{.packed_by = packs_in_place(slots) ? kernels : nullptr};
  std::vector<Index> shape = slots.front().shape;
  shape[0] = rows;
  if (module.packed_by != nullptr) {
    module.packed_rows = rows;
    shape = {ceil_div(rows, panel_width), shape[1], panel_width};
  }
  module.weight = at::empty(shape, options);
  if (slots.back().is_bias) module.bias = at::empty({rows}, options);
  std::set<at::ScalarType> saved_types;
  for (const TensorSlot& slot : slots) {
    const at::Tensor values = reader(slot);
    if (!slot.is_bias && !slot.name.empty()) saved_types.insert(values.scalar_type());
    if (values.sizes() != at::IntArrayRef(slot.shape)) refuse_shape(slot);
    if (slot.is_bias || module.packed_by == nullptr) {
      copy_values(values, (slot.is_bias ? module.bias : module.weight).narrow(0, slot.first_row, slot.shape[0]));
    } else {
      pack_slot(slot, values, module);
    }
  }
  finish_queued_work(options.device());  // Any role may use the module, on its own stream.
  if (module.packed_by == nullptr && kernels != nullptr) module = cpu::packed(module, type);
  if (keep == Keep::compute && type == ComputeType::bf16) return cpu::narrowed(module);
  const bool stays_as_saved = module.packed_by != nullptr && keep == Keep::compute && !slots.front().exact &&
                              saved_types.size() == 1 && c10::elementSize(*saved_types.begin()) == 2;
  if (stays_as_saved) module.weight = module.weight.to(*saved_types.begin());
  return module;
}

ModelWeights::ModelWeights(std::shared_ptr<const TensorLayout> layout, const SlotReader& reader, Placement placement,
                           Keep keep)
    : layout_(std::move(layout)) {
  for (const std::vector<TensorSlot>& slots : layout_->modules) {
    modules_.push_back(read_module(slots, reader, placement, keep));
  }
}

ModelWeights::ModelWeights(std::shared_ptr<const TensorLayout> layout, std::vector<LinearWeights> modules)
    : layout_(std::move(layout)), modules_(std::move(modules)) {}

bool ModelWeights::suits(const TensorLayout& layout, Placement placement) const {
  const at::TensorOptions options = tensor_options(placement);
  const at::Tensor& first = modules_.front().weight;
  const CpuKernels* const kernels = modules_.front().packed_by;
  const bool right_type = kernels != nullptr
                              ? options.dtype() == at::kFloat && kernels->bf16 == (placement.dtype == ComputeType::bf16)
                              : first.dtype() == options.dtype();
  return first.device() == options.device() && right_type &&
         (layout_.get() == &layout || layout_->modules == layout.modules);
}

void ModelWeights::for_each_tensor(ModuleId id, const std::function<void(const at::Tensor&, ShardSpec)>& visit) const {
  visit(modules_[id].weight, layout_->modules[id].front().shard);
  if (modules_[id].bias.defined()) visit(modules_[id].bias, layout_->modules[id].back().shard);
}

std::vector<at::Tensor> ModelWeights::tensors() const {
  std::vector<at::Tensor> all;
  for (const LinearWeights& module : modules_) {
    all.push_back(module.weight);
    if (module.bias.defined()) all.push_back(module.bias);
  }
  return all;
}

ModelWeights ModelWeights::map(const std::function<at::Tensor(const at::Tensor&)>& change) const {
  ModelWeights result = *this;
  for (LinearWeights& module : result.modules_) {
    module.casts.reset();
    module.weight = change(module.weight);
    if (module.bias.defined()) module.bias = change(module.bias);
  }
  return result;
}

void ModelWeights::keep_casts() {
  for (LinearWeights& module : modules_) module.casts = std::make_shared<CastWeights>();
}

void ModelWeights::drop_casts() const {
  for (const LinearWeights& module : modules_) {
    if (module.casts) *module.casts = {};
  }
}

ModelWeights ModelWeights::detached(bool shares_casts) const {
  ModelWeights result = map([](const at::Tensor& parameter) { return parameter.variable_data(); });
  for (ModuleId id = 0; shares_casts && id < modules_.size(); ++id) {
    if (!cpu::rounds_at_each_use(modules_[id])) continue;
    result.modules_[id].casts = std::make_shared<CastWeights>(cpu::narrowed(modules_[id]).weight);
  }
  return result;
}

bool ModelWeights::can_narrow() const {
  return cpu::rounds_at_each_use(modules_.front());
}

ModelWeights ModelWeights::narrowed() const {
  ModelWeights result = *this;
  for (LinearWeights& module : result.modules_) module = cpu::narrowed(module);
  return result;
}

ModelWeights ModelWeights::with_quantized() const {
  ModelWeights result = *this;
  for (ModuleId id = 0; id < modules_.size(); ++id) {
    if (!layout_->modules[id].front().exact) result.modules_[id] = cpu::with_quantized(modules_[id]);
  }
  return result;
}

std::vector<std::string> ModelWeights::names() const {
  std::vector<std::string> all;
  for (const TensorSlot& slot : layout_->slots()) {
    if (slot.shard.is_primary && !slot.name.empty()) all.push_back(slot.name);
  }
  return all;
}

const TensorSlot& ModelWeights::slot_named(const std::string& name) const {
  for (const std::vector<TensorSlot>& slots : layout_->modules) {
    const auto slot = std::ranges::find(slots, name, &TensorSlot::name);
    if (slot != slots.end()) return *slot;
  }
  throw std::out_of_range("the model has no tensor " + name);
}

bool ModelWeights::is_packed(const TensorSlot& slot) const {
  return !slot.is_bias && modules_[slot.module].packed_by != nullptr;
}

TensorData ModelWeights::read(const std::string& name) const {
  const TensorSlot& slot = slot_named(name);
  if (!is_packed(slot)) return DeviceTensors::read(name);
  return {.shape = slot.shape,
          .values = unpack_rows(cpu::weight_of(modules_[slot.module]), slot.first_row, slot.shape[0])};
}

at::Tensor ModelWeights::tensor(const std::string& name) const {
  const TensorSlot& slot = slot_named(name);
  if (is_packed(slot)) return as_tensor(read(name));
  const LinearWeights& module = modules_[slot.module];
  return (slot.is_bias ? module.bias : module.weight).detach().narrow(0, slot.first_row, slot.shape[0]);
}

SlotReader reader_of(const NamedTensors& tensors) {
  return [&tensors](const TensorSlot& slot) {
    at::Tensor values = read_tensor(tensors, slot.name);
    if (values.sizes() != at::IntArrayRef(slot.shape)) refuse_shape(slot);
    return values;
  };
}

SlotReader shard_reader(const TensorLayout& whole, SlotReader reader) {
  const auto held = std::make_shared<std::map<Index, at::Tensor>>();
  return [slots = whole.slots(), reader = std::move(reader), held](const TensorSlot& slot) {
    if (slot.name.empty()) return at::zeros(slot.shape, at::device(at::kCPU).dtype(at::kFloat));
    if (!slot.piece) return reader(slot);
    const TensorPiece& piece = *slot.piece;
    std::erase_if(*held, [&](const auto& entry) { return slots[entry.first].module != slot.module; });
    if (!held->contains(piece.order)) held->emplace(piece.order, reader(slots[piece.order]));
    const at::Tensor rows = held->at(piece.order).narrow(0, piece.rows.first, piece.rows.count);
    return rows.dim() == 2 ? rows.narrow(1, piece.columns.first, piece.columns.count) : rows;
  };
}

}  // namespace troupe
