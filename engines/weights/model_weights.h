#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "engines/devices/placement.h"
#include "engines/model/block_pass.h"
#include "engines/model/layout.h"
#include "engines/ops/common/tensors.h"
#include "engines/ops/linear.h"
#include "engines/weights/device_tensors.h"
#include "messages/weights.h"

namespace troupe {

/// Weights that an engine computes with, and that can be sent and saved.
class NamedWeights : public WeightProvider, public DeviceTensors {};

/// Gives a slot's values in the slot's `shape`, in any type and on any device.
using SlotReader = std::function<at::Tensor(const TensorSlot&)>;

/// `compute` is the placement's own type and device. Trainable parameters are in fp32 whatever the compute type, and
/// are read into host memory, so that a device never holds two copies of them.
enum class Keep : std::uint8_t { compute, fp32_on_host };

/// Packs the module's matrix if the CPU kernels run at that placement. One that does not train is then kept in bf16 if
/// that is the compute type, and otherwise in the 16 bits in which the reader may give it.
LinearWeights read_module(const std::vector<TensorSlot>& slots, const SlotReader& reader, Placement placement,
                          Keep keep = Keep::compute);

/// A tensor for each weight and bias of a layout: the parameters themselves, their gradients or a moment. Its named
/// tensors are only those for which this rank is the primary.
class ModelWeights final : public NamedWeights {
 public:
  ModelWeights(std::shared_ptr<const TensorLayout> layout, const SlotReader& reader, Placement placement,
               Keep keep = Keep::compute);
  ModelWeights(std::shared_ptr<const TensorLayout> layout, std::vector<LinearWeights> modules);

  /// True if an engine with that layout and placement can compute with these as they are.
  [[nodiscard]] bool suits(const TensorLayout& layout, Placement placement) const;

  [[nodiscard]] const TensorLayout& layout() const { return *layout_; }
  [[nodiscard]] const LinearWeights& module(ModuleId id) const override { return modules_[id]; }

  /// Every weight and bias, in a fixed order.
  [[nodiscard]] std::vector<at::Tensor> tensors() const;

  /// Calls `visit` with a module's weight, and then with its bias if it has one.
  void for_each_tensor(ModuleId id, const std::function<void(const at::Tensor&, ShardSpec)>& visit) const;

  /// Applies `change` to every weight and bias.
  [[nodiscard]] ModelWeights map(const std::function<at::Tensor(const at::Tensor&)>& change) const;

  /// From now on a parameter is cast to the compute type only once, until `drop_casts`. Copies share the casts, but the
  /// results of `map` have none.
  void keep_casts();
  void drop_casts() const;

  /// The same memory, without gradients. If it `shares_casts`, the CPU kernels' copies in bf16 are made now, and serve
  /// both these weights and the result's `narrowed`.
  [[nodiscard]] ModelWeights detached(bool shares_casts) const;

  /// Whether these are fp32 matrices that the CPU kernels round to bf16 at each use.
  [[nodiscard]] bool can_narrow() const;
  /// The same weights with those matrices in bf16, which gives the same results from half as many bytes.
  [[nodiscard]] ModelWeights narrowed() const;

  /// The same weights, with int8 matrices.
  [[nodiscard]] ModelWeights with_quantized() const;

  [[nodiscard]] std::vector<std::string> names() const override;
  [[nodiscard]] TensorData read(const std::string& name) const override;
  [[nodiscard]] at::Tensor tensor(const std::string& name) const override;

 private:
  [[nodiscard]] const TensorSlot& slot_named(const std::string& name) const;
  [[nodiscard]] bool is_packed(const TensorSlot& slot) const;

  std::shared_ptr<const TensorLayout> layout_;
  std::vector<LinearWeights> modules_;
};

/// `tensors` must outlive the reader, which throws if a tensor's shape is not the slot's.
SlotReader reader_of(const NamedTensors& tensors);

/// Reads the slots of any shard of `whole`, given a reader of `whole` itself. It caches the tensors of one module, so
/// each is read once if all shards read a module before any reads the next.
SlotReader shard_reader(const TensorLayout& whole, SlotReader reader);

}  // namespace troupe
