#pragma once

#include <bitset>
#include <functional>
#include <memory>
#include <optional>

#include "engines/ops/common/operands.h"
#include "engines/ops/cuda/kernels/launchers.h"
#include "engines/ops/cuda/kernels/paged_args.h"

namespace troupe::cuda {

/// What a GPU can run in place of the reference form. Each is used only once it has agreed with that form there.
enum class Fused : std::uint8_t {
  norm,
  heads,
  activation,
  scores,
  sampler,
  weight_gradient,
  attention,
  paged_attention,
  graph,
};
using FusedSet = std::bitset<static_cast<std::size_t>(Fused::graph) + 1>;

/// Makes CUDA graphs that share their memory, so one's results last only until another is replayed.
class GraphPool {
 public:
  using Replay = std::function<void()>;

  virtual ~GraphPool() = default;

  /// Records the launches that `work` makes, without running them. A replay uses the same addresses.
  virtual Replay capture(const std::function<void()>& work) = 0;
};

/// All that the fused operations need of CUDA itself. The tests have a stand-in, which runs the same kernels on the
/// host.
class Backend {
 public:
  virtual ~Backend() = default;

  /// False for what this build lacks, or has not for that type.
  [[nodiscard]] virtual bool offers(Fused operation, at::ScalarType type) const = 0;
  [[nodiscard]] virtual bool pages_heads_of(Index head_dim) const = 0;
  /// Whether `_grouped_mm` has a kernel for such values. Without one it reads its offsets on the host.
  [[nodiscard]] virtual bool groups_products(const at::TensorOptions& /*options*/) const { return false; }

  [[nodiscard]] virtual const Launchers& launchers() const = 0;
  /// This thread's stream, for values like those.
  [[nodiscard]] virtual Queue queue(const at::Tensor& values) const = 0;
  virtual void attend(const PagedArgs& args, Queue queue) const = 0;
  [[nodiscard]] virtual AddProduct add_product() const = 0;
  [[nodiscard]] virtual std::unique_ptr<GraphPool> graph_pool(at::Device device) const = 0;
};

/// Only in a CUDA build.
const Backend& runtime_backend();

/// Null for a device without one.
const Backend* backend_of(at::Device device);

/// Gives the CPU and the meta device a stand-in, or takes it away. What was allowed on them is forgotten.
void stand_in(const Backend* backend);

/// What may run on that device in that type. Empty until `allow` is called.
std::optional<FusedSet> allowed(const at::TensorOptions& options);
void allow(const at::TensorOptions& options, FusedSet operations);

/// Null unless the operation is allowed.
const Backend* backend_for(Fused operation, const at::TensorOptions& options);

}  // namespace troupe::cuda
