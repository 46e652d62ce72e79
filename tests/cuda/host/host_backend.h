#pragma once

#include <functional>

#include "engines/ops/cuda/backend.h"

namespace troupe::testing {

/// While it lives, the CPU's reference form gives way to the fused operations, with their kernels emulated. FlashInfer,
/// cuBLAS and CUDA graphs have stand-ins that take the same arguments. On the meta device nothing runs.
class HostBackend final : public cuda::Backend {
 public:
  HostBackend();
  ~HostBackend() override;
  HostBackend(const HostBackend&) = delete;
  HostBackend& operator=(const HostBackend&) = delete;

  /// Skips the check that an engine would make.
  void allow_all(const at::TensorOptions& options) const;

  [[nodiscard]] bool offers(cuda::Fused operation, at::ScalarType type) const override;
  [[nodiscard]] bool pages_heads_of(Index /*head_dim*/) const override { return true; }
  [[nodiscard]] const cuda::Launchers& launchers() const override { return kernels; }
  [[nodiscard]] cuda::Queue queue(const at::Tensor& values) const override;
  void attend(const cuda::PagedArgs& args, cuda::Queue queue) const override;
  [[nodiscard]] AddProduct add_product() const override;
  [[nodiscard]] std::unique_ptr<cuda::GraphPool> graph_pool(at::Device device) const override;

  cuda::Launchers kernels = cuda::host::launchers();
  bool has_graphs = true;
  bool replays_nothing = false;             ///< A fault, for the engine to notice.
  int captures_without_memory = 0;          ///< So many of the first fail.
  std::function<void()> on_launch = [] {};  ///< For each kernel or graph on the meta device.
  mutable int captures = 0;
  mutable int replays = 0;

 private:
  std::function<void(std::function<void()>)> host_stream_;
  std::function<void(std::function<void()>)> meta_stream_;
};

}  // namespace troupe::testing
