#include <ATen/Context.h>
#include <ATen/core/CachingHostAllocator.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/CUDAGraph.h>
#include <ATen/cuda/Exceptions.h>
#include <ATen/ops/zeros.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <spdlog/spdlog.h>
#include <torch/version.h>

#include <map>
#include <mutex>

#include "engines/devices/gpu_survey.h"
#include "engines/ops/cuda/backend.h"
#include "engines/ops/cuda/streams.h"

namespace troupe::cuda {
namespace {

/// LibTorch's pools hand out the same few streams again and again, also to NCCL, so Troupe makes its own.
c10::cuda::CUDAStream own_stream(int id, c10::DeviceIndex device, bool urgent) {
  static std::mutex mutex;
  static std::map<std::pair<int, c10::DeviceIndex>, cudaStream_t> streams;
  const std::scoped_lock lock(mutex);
  cudaStream_t& stream = streams[{id, device}];
  if (stream == nullptr) {
    at::globalContext().lazyInitDevice(at::kCUDA);
    const c10::cuda::CUDAGuard on_device(device);
    C10_CUDA_CHECK(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, urgent ? -1 : 0));
  }
  return c10::cuda::getStreamFromExternal(stream, device);
}

/// It calls cuBLAS itself, since some releases of ATen refuse an fp32 sum with bf16 operands.
void add_product_in_fp32(const at::Tensor& sum, const at::Tensor& left, const at::Tensor& right) {
  TORCH_CHECK(sum.is_contiguous() && sum.scalar_type() == at::kFloat && left.scalar_type() == at::kBFloat16);
  const at::Tensor a = left.contiguous();
  const at::Tensor b = right.contiguous();
  const auto rows = static_cast<int>(a.size(0));
  const auto outputs = static_cast<int>(a.size(1));
  const auto inputs = static_cast<int>(b.size(1));
  if (rows == 0 || sum.numel() == 0) return;
  const float one = 1;
  // cuBLAS's matrices are column-major, so it computes the transpose: right^T left.
  TORCH_CUDABLAS_CHECK(cublasGemmEx(at::cuda::getCurrentCUDABlasHandle(), CUBLAS_OP_N, CUBLAS_OP_T, inputs, outputs,
                                    rows, &one, b.data_ptr(), CUDA_R_16BF, inputs, a.data_ptr(), CUDA_R_16BF, outputs,
                                    &one, sum.data_ptr(), CUDA_R_32F, inputs, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
}

class CudaGraphPool final : public GraphPool {
 public:
  explicit CudaGraphPool(at::Device device) : device_(device) {}

  Replay capture(const std::function<void()>& work) override {
    if (!anchor_) anchor_ = record([this] { at::zeros({1}, at::device(device_)); });
    return [graph = record(work)] { graph->replay(); };
  }

 private:
  std::shared_ptr<at::cuda::CUDAGraph> record(const std::function<void()>& work) const {
    constexpr int capture_stream = -1;
    const std::scoped_lock lock(capture_mutex());
    // A kernel in a graph keeps the priority of the stream that captured it.
    const c10::cuda::CUDAStreamGuard on_stream(own_stream(capture_stream, device_.index(), /*urgent=*/true));
    auto graph = std::make_shared<at::cuda::CUDAGraph>();
    // In this mode a trainer on another thread may go on allocating.
    graph->capture_begin(pool_, cudaStreamCaptureModeThreadLocal);
    std::exception_ptr failure;
    try {
      work();
    } catch (...) {
      failure = std::current_exception();
    }
    try {
      graph->capture_end();
    } catch (const c10::Error&) {
      cudaGetLastError();
      forget_capture();
      if (!failure) throw;
    }
    if (failure) std::rethrow_exception(failure);
    return graph;
  }

  /// After an invalidated capture, LibTorch's allocators would go on serving it, and never free their caches again.
  void forget_capture() const {
    try {
      c10::cuda::CUDACachingAllocator::endAllocateToPool(device_.index(), pool_);
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 11
      at::getHostAllocator(at::kCUDA)->end_allocate_to_pool(pool_);
#endif
    } catch (const c10::Error& error) {
      spdlog::debug("the capture had already ended: {}", error.what_without_backtrace());
    }
  }

  at::Device device_;
  at::cuda::MempoolId_t pool_ = at::cuda::graph_pool_handle();
  /// The allocator retires a pool with its last graph, and would make a new one for each version of the weights.
  std::shared_ptr<at::cuda::CUDAGraph> anchor_;
};

class RuntimeBackend final : public Backend {
 public:
  /// By default cuBLAS may sum in bf16, and the environment can turn fp32 into TF32.
  RuntimeBackend() {
    at::globalContext().setAllowBF16ReductionCuBLAS(false);
    at::globalContext().setAllowTF32CuBLAS(false);
  }

  [[nodiscard]] bool offers(Fused operation, at::ScalarType type) const override {
    if (operation == Fused::attention || operation == Fused::graph) return true;
    if (operation == Fused::weight_gradient) return type == at::kBFloat16;
    if (operation == Fused::paged_attention) return type == at::kBFloat16 && TROUPE_FLASHINFER;
    return TROUPE_NVCC;
  }

  [[nodiscard]] bool pages_heads_of(Index head_dim) const override { return flashinfer_takes(head_dim); }

  [[nodiscard]] bool groups_products(const at::TensorOptions& options) const override {
    const int major = at::cuda::getDeviceProperties(options.device().index())->major;
    return options.dtype() == at::kBFloat16 && (major == 9 || major == 10);
  }

  [[nodiscard]] const Launchers& launchers() const override {
    if constexpr (TROUPE_NVCC) return device::launchers();
    throw std::logic_error("this build has no GPU kernels");
  }

  [[nodiscard]] Queue queue(const at::Tensor& values) const override {
    return {.bf16 = values.scalar_type() == at::kBFloat16,
            .stream = c10::cuda::getCurrentCUDAStream(values.device().index()).stream()};
  }

  void attend([[maybe_unused]] const PagedArgs& args, [[maybe_unused]] Queue queue) const override {
    if constexpr (TROUPE_FLASHINFER) return flashinfer_attention(args, queue.stream);
    throw std::logic_error("this build has no paged attention");
  }

  [[nodiscard]] AddProduct add_product() const override { return add_product_in_fp32; }

  [[nodiscard]] std::unique_ptr<GraphPool> graph_pool(at::Device device) const override {
    return std::make_unique<CudaGraphPool>(device);
  }
};

}  // namespace

const Backend& runtime_backend() {
  static const RuntimeBackend backend;
  return backend;
}

// A decode step is a chain of short kernels, each of which would otherwise wait its turn behind a trainer's long ones.
c10::Stream stream_of(StreamRole role, c10::DeviceIndex device) {
  return own_stream(static_cast<int>(role), device, /*urgent=*/role == StreamRole::generator);
}

}  // namespace troupe::cuda
