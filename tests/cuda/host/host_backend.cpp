#include "tests/cuda/host/host_backend.h"

#include <c10/util/BFloat16.h>

#include <cmath>
#include <stdexcept>

#include "tests/cuda/host/host_graph.h"

namespace troupe::testing {
namespace {

/// What paged_attention.cu asks of FlashInfer, for one row and head of an item, in double precision.
template <class T>
void attend_one(const cuda::PagedArgs& args, Index item, Index offset, Index head) {
  const Index row = args.first_rows[item] + offset;
  const T* const query = static_cast<const T*>(args.queries) + (row * args.heads + head) * args.head_dim;
  const Index kv_width = Index{args.kv_heads} * args.head_dim;
  std::vector<double> sum(args.head_dim);
  double mass = 0;
  for (Index key = 0; key < args.key_counts[item]; ++key) {
    const Index distance = args.positions[row] - args.first_keys[item] - key;
    if (distance < 0 || (args.window > 0 && distance >= args.window)) continue;
    const Index entry = args.first_pages[item] + key / page_tokens;
    if (entry >= args.first_pages[args.items]) throw std::logic_error("an item's pages outrun the table");
    const T* const keys = static_cast<const T*>(args.cache) +
                          (args.pages[entry] * page_tokens + key % page_tokens) * 2 * kv_width +
                          head / (args.heads / args.kv_heads) * args.head_dim;
    double dot = 0;
    for (Index dim = 0; dim < args.head_dim; ++dim)
      dot += static_cast<float>(query[dim]) * static_cast<float>(keys[dim]);
    const double weight = std::exp(dot * args.scale);
    mass += weight;
    for (Index dim = 0; dim < args.head_dim; ++dim) sum[dim] += weight * static_cast<float>(keys[kv_width + dim]);
  }
  // A row that sees no key gets NaNs, so that merging it would show.
  const Index part = (args.first_parts[item] + offset) * args.heads + head;
  args.log2_masses[part] = static_cast<float>(std::log2(mass));
  for (Index dim = 0; dim < args.head_dim; ++dim) {
    static_cast<T*>(args.parts)[part * args.head_dim + dim] = static_cast<float>(sum[dim] / mass);
  }
}

void attend_all(const cuda::PagedArgs& args, bool bf16) {
  for (Index block = 0; block < args.items; ++block) {
    const Index item = args.counting[block] + args.zeros[block];
    if (args.row_counts[item] * args.heads / args.kv_heads > args.tile)
      throw std::logic_error("an item outgrows its tile");
    for (Index offset = 0; offset < args.row_counts[item]; ++offset) {
      for (Index head = 0; head < args.heads; ++head)
        (bf16 ? attend_one<c10::BFloat16> : attend_one<float>)(args, item, offset, head);
    }
  }
}

class HostGraphPool final : public cuda::GraphPool {
 public:
  HostGraphPool(const HostBackend& backend, at::Device device) : backend_(&backend), device_(device) {}

  Replay capture(const std::function<void()>& work) override {
    ++backend_->captures;
    TORCH_CHECK_WITH(OutOfMemoryError, backend_->captures > backend_->captures_without_memory, "the card is full");
    if (device_.is_meta()) work();
    return [backend = backend_, graph = device_.is_meta() ? backend_->on_launch : capture_on_host(work)] {
      ++backend->replays;
      if (!backend->replays_nothing) graph();
    };
  }

 private:
  const HostBackend* backend_;
  at::Device device_;
};

}  // namespace

HostBackend::HostBackend()
    : host_stream_(run_or_capture), meta_stream_([this](const std::function<void()>& /*kernel*/) { on_launch(); }) {
  cuda::stand_in(this);
}

HostBackend::~HostBackend() {
  cuda::stand_in(nullptr);
}

void HostBackend::allow_all(const at::TensorOptions& options) const {
  cuda::FusedSet all;
  for (std::size_t bit = 0; bit < all.size(); ++bit) {
    all[bit] = offers(static_cast<cuda::Fused>(bit), options.dtype().toScalarType());
  }
  cuda::allow(options, all);
}

bool HostBackend::offers(cuda::Fused operation, at::ScalarType type) const {
  if (operation == cuda::Fused::weight_gradient) return type == at::kBFloat16;
  return operation == cuda::Fused::graph ? has_graphs : operation != cuda::Fused::attention;
}

cuda::Queue HostBackend::queue(const at::Tensor& values) const {
  const void* const stream = values.is_meta() ? &meta_stream_ : &host_stream_;
  return {.bf16 = values.scalar_type() == at::kBFloat16, .stream = const_cast<void*>(stream)};
}

void HostBackend::attend(const cuda::PagedArgs& args, cuda::Queue queue) const {
  (queue.stream == &meta_stream_ ? meta_stream_ : host_stream_)([=] { attend_all(args, queue.bf16); });
}

AddProduct HostBackend::add_product() const {
  return [](const at::Tensor& sum, const at::Tensor& left, const at::Tensor& right) {
    sum.addmm_(left.t().to(at::kFloat), right.to(at::kFloat));
  };
}

std::unique_ptr<cuda::GraphPool> HostBackend::graph_pool(at::Device device) const {
  return std::make_unique<HostGraphPool>(*this, device);
}

}  // namespace troupe::testing
