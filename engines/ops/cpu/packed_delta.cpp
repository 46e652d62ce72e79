#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

#include "engines/ops/common/autograd.h"
#include "engines/ops/cpu/cpu_delta.h"
#include "engines/ops/cpu/delta_backward.h"
#include "engines/ops/cpu/rows.h"

namespace troupe::cpu {
namespace {

/// One tree of runs and one key head. The backward pass computes the states again, so nothing is kept but the input.
class TreeTask {
 public:
  TreeTask(const CpuKernels& kernels, const DeltaInput& input, const RunTree& tree, Index task)
      : head_(kernels, input, task % input.shape.key_heads),
        tree_(tree),
        root_(tree.roots[task / input.shape.key_heads]),
        size_(input.shape.head_state_size()) {}

  void forward(const at::Tensor& before, const at::Tensor& out, const at::Tensor& after) {
    forward(root_, continues() ? part_of(before) : nullptr, floats(out), part_of(after));
  }

  void backward(const at::Tensor& before, const DeltaGradients& gradients, const at::Tensor& d_after,
                const at::Tensor& d_before) {
    DeltaBackward chunks(head_, gradients);
    backward(root_, continues() ? part_of(before) : nullptr, chunks, part_of(d_after),
             continues() ? part_of(d_before) : nullptr);
    chunks.finish();
  }

 private:
  [[nodiscard]] bool continues() const { return root_ == 0 && tree_.continues; }
  [[nodiscard]] bool is_last(Index run) const { return run + 1 == std::ssize(tree_.runs); }

  [[nodiscard]] float* part_of(const at::Tensor& state) const {
    return state.defined() ? floats(state) + head_.index * size_ : nullptr;
  }

  /// A null state is zeros.
  void copy_state(const float* from, float* to) const {
    from != nullptr ? std::copy_n(from, size_, to) : std::fill_n(to, size_, 0.0F);
  }

  void forward(Index index, const float* start, float* out, float* after) {
    const RunTree::Run& run = tree_.runs[index];
    Buffer own;
    float* const state = is_last(index) ? after : own.reserve(size_);
    copy_state(start, state);
    head_.advance(run.first_row, run.rows, state, out);
    for (const Index child : run.children) forward(child, state, out, after);
  }

  /// Adds the gradient of `start` to `d_start`, unless that is null.
  void backward(Index index, const float* start, DeltaBackward& chunks, const float* d_after, float* d_start) {
    constexpr Index step = DeltaHead::chunk_tokens;
    const RunTree::Run& run = tree_.runs[index];
    const Index count = ceil_div(run.rows, step);
    const Index error_width = head_.shape.values_per_key() * head_.shape.value_dim;
    Buffer buffer;
    float* const states = buffer.reserve((count + 2) * size_ + run.rows * error_width);
    float* const d_state = states + (count + 1) * size_;
    float* const errors = d_state + size_;
    const auto rows_of = [&](Index chunk) { return std::min(step, run.rows - chunk * step); };

    copy_state(start, states);
    for (Index chunk = 0; chunk < count; ++chunk) {
      float* const state = states + (chunk + 1) * size_;
      copy_state(state - size_, state);
      head_.load(run.first_row + chunk * step, rows_of(chunk), state);
      head_.scan(state, errors + chunk * step * error_width, error_width, /*gives_errors=*/true);
    }
    copy_state(is_last(index) ? d_after : nullptr, d_state);
    for (const Index child : run.children) backward(child, states + count * size_, chunks, d_after, d_state);
    for (Index chunk = count - 1; chunk >= 0; --chunk) {
      chunks.run(run.first_row + chunk * step, rows_of(chunk), states + chunk * size_,
                 errors + chunk * step * error_width, d_state);
    }
    if (d_start != nullptr) head_.kernels.add(d_state, size_, d_start);
  }

  DeltaHead head_;
  const RunTree& tree_;
  Index root_;
  Index size_;
};

Tensors packed_delta_backward(const CpuKernels& kernels, const DeltaInput& input, const RunTree& tree,
                              const at::Tensor& before, const Tensors& d) {
  const DeltaShape& shape = input.shape;
  const at::TensorOptions options = input.qkv.options();
  const Index trees = std::ssize(tree.roots);
  const at::Tensor d_out = d[0].defined() ? d[0] : at::zeros({input.qkv.size(0), shape.value_width()}, options);
  const at::Tensor d_qkv = at::empty(input.qkv.sizes(), options);
  const at::Tensor d_gates = at::empty(input.gates.sizes(), options);
  const at::Tensor d_before = before.defined() ? at::zeros(before.sizes(), options) : at::Tensor();
  // Trees keep their gradients of the parameters apart, to be added in a fixed order.
  const Tensors parameters{input.taps, input.a_log, input.dt_bias};
  Tensors by_tree;
  for (const at::Tensor& parameter : parameters) by_tree.push_back(at::zeros({trees, parameter.numel()}, options));
  parallel_for(trees * shape.key_heads, [&](Index task) {
    const auto own = [&](std::size_t parameter) { return row_of(by_tree[parameter], task / shape.key_heads).data(); };
    TreeTask(kernels, input, tree, task)
        .backward(before, {floats(d_out), floats(d_qkv), floats(d_gates), own(0), own(1), own(2)}, d[1], d_before);
  });
  for (std::size_t index = 0; index < parameters.size(); ++index) {
    if (parameters[index].requires_grad()) add_rows(kernels, by_tree[index], floats(gradient_of(parameters[index])));
  }
  return {d_qkv, d_gates, {}, {}, {}, d_before};
}

}  // namespace

DeltaOutput packed_delta(const CpuKernels& kernels, const DeltaInput& input, const std::shared_ptr<const RunTree>& tree,
                         const DeltaState& before) {
  const DeltaShape& shape = input.shape;
  const at::Tensor start = before.empty() ? at::Tensor() : before.front();
  Tensors out{at::empty({input.qkv.size(0), shape.value_width()}, input.qkv.options()),
              at::empty({shape.state_size()}, input.qkv.options())};
  parallel_for(std::ssize(tree->roots) * shape.key_heads,
               [&](Index task) { TreeTask(kernels, input, *tree, task).forward(start, out[0], out[1]); });
  const Tensors inputs{input.qkv, input.gates, input.taps, input.a_log, input.dt_bias, start};
  if (needs_backward(inputs)) {
    out = with_backward(inputs, std::move(out), [&kernels, input, tree, start](const Tensors& d) {
      return packed_delta_backward(kernels, input, *tree, start, d);
    });
  }
  return {.values = out[0], .state = {out[1]}};
}

}  // namespace troupe::cpu
