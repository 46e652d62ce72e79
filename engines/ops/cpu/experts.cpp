#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "engines/ops/common/autograd.h"
#include "engines/ops/cpu/cpu_ops.h"
#include "engines/ops/cpu/expert_matrix.h"
#include "engines/ops/cpu/recycler.h"
#include "engines/ops/cpu/rows.h"

namespace troupe::cpu {
namespace {

/// A choice is one of a row's experts, and counts through ExpertInput::experts. This sorts them by expert.
class SortedChoices {
 public:
  explicit SortedChoices(const ExpertInput& input)
      : per_row_(input.experts.size(1)), starts_(input.count + 1), places_(input.experts.numel(), elsewhere) {
    const std::span experts(input.experts.const_data_ptr<std::int64_t>(), places_.size());
    const auto is_here = [&](Index expert) { return expert >= input.first && expert < input.first + input.count; };
    for (const Index expert : experts) {
      if (is_here(expert)) ++starts_[expert - input.first + 1];
    }
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    choices_.resize(starts_.back());
    std::vector<Index> next = starts_;
    for (Index choice = 0; choice < std::ssize(experts); ++choice) {
      if (is_here(experts[choice])) choices_[places_[choice] = next[experts[choice] - input.first]++] = choice;
    }
  }

  [[nodiscard]] Index size() const { return starts_.back(); }

  [[nodiscard]] std::span<const Index> of(Index expert) const {
    return std::span(choices_).subspan(starts_[expert], starts_[expert + 1] - starts_[expert]);
  }

  /// An expert's part of a matrix that has a row for each sorted choice.
  [[nodiscard]] Matrix part(Index expert, const at::Tensor& sorted) const {
    return {.data = row_of(sorted, starts_[expert]).data(), .rows = std::ssize(of(expert)), .columns = sorted.size(1)};
  }

  /// Copies the rows that chose an expert.
  Matrix gather(Index expert, const at::Tensor& rows, Buffer& buffer) const {
    const Matrix gathered = matrix_in(buffer, std::ssize(of(expert)), rows.size(1));
    float* next = gathered.data;
    for (const Index choice : of(expert)) next = std::ranges::copy(row_of(rows, choice / per_row_), next).out;
    return gathered;
  }

  /// Each row gets the sum of its choices, in its own order of them.
  void sum_into(const CpuKernels& kernels, const at::Tensor& sorted, const at::Tensor& rows) const {
    for_each_row(rows, [&](Index row) {
      const std::span<float> sum = row_of(rows, row);
      std::ranges::fill(sum, 0.0F);
      for (const Index place : std::span(places_).subspan(row * per_row_, per_row_)) {
        if (place != elsewhere) kernels.add(row_of(sorted, place).data(), std::ssize(sum), sum.data());
      }
    });
  }

  /// Runs a task for each expert that has rows. Cores that run out of experts help with the others' products.
  template <class Task>
  void for_each_expert(const Task& task) const {
    parallel_for(std::ssize(starts_) - 1, [&](Index expert) {
      if (!of(expert).empty()) task(expert);
    });
  }

 private:
  static constexpr Index elsewhere = -1;

  Index per_row_;
  std::vector<Index> starts_;
  std::vector<Index> places_;
  std::vector<Index> choices_;
};

/// The routing weights scale the activations and not the outputs, so that the backward pass needs no expert's output.
Matrix weighted_activations(const ExpertInput& input, std::span<const Index> choices, const Matrix& projected) {
  thread_local Buffer buffer;
  const CpuKernels& kernels = *input.down.packed_by;
  const Matrix inner = matrix_in(buffer, projected.rows, projected.columns / 2);
  for (Index row = 0; row < inner.rows; ++row) {
    kernels.activate(Activation::swiglu, projected.row(row), inner.columns, inner.row(row));
    kernels.scale(inner.row(row), floats(input.weights)[choices[row]], inner.columns, inner.row(row));
  }
  return inner;
}

Tensors experts_backward(const ExpertInput& input, const SortedChoices& sorted, const at::Tensor& projected,
                         const at::Tensor& d_out) {
  const CpuKernels& kernels = *input.down.packed_by;
  const ExpertMatrix gate_up(input.gate_up, input.count, /*trains=*/true);
  const ExpertMatrix down(input.down, input.count, /*trains=*/true);
  const Index width = gate_up.outputs() / 2;
  const at::Tensor d_weights = at::zeros(input.weights.sizes(), d_out.options());
  const at::Tensor d_sorted = at::empty({sorted.size(), d_out.size(1)}, d_out.options());
  sorted.for_each_expert([&](Index expert) {
    thread_local Buffer gathered;
    thread_local Buffer d_inner_buffer;
    thread_local Buffer d_projected_buffer;
    const std::span<const Index> choices = sorted.of(expert);
    const Matrix own = sorted.part(expert, projected);
    const Matrix inner = weighted_activations(input, choices, own);
    const Matrix d_inner = matrix_in(d_inner_buffer, own.rows, width);
    const Matrix d_projected = matrix_in(d_projected_buffer, own.rows, 2 * width);
    down.backward(expert, inner, sorted.gather(expert, d_out, gathered), d_inner);
    for (Index row = 0; row < own.rows; ++row) {
      kernels.activate(Activation::swiglu, own.row(row), width, inner.row(row));
      floats(d_weights)[choices[row]] = kernels.dot(inner.row(row), d_inner.row(row), width);
      kernels.scale(d_inner.row(row), floats(input.weights)[choices[row]], width, d_inner.row(row));
      kernels.activate_backward(Activation::swiglu, own.row(row), d_inner.row(row), width, d_projected.row(row));
    }
    gate_up.backward(expert, sorted.gather(expert, input.input, gathered), d_projected, sorted.part(expert, d_sorted));
  });
  const at::Tensor d_input = at::empty(d_out.sizes(), d_out.options());
  sorted.sum_into(kernels, d_sorted, d_input);
  return {d_input, d_weights};
}

}  // namespace

at::Tensor mix_experts(const ExpertInput& input) {
  SortedChoices sorted(input);
  const ExpertMatrix gate_up(input.gate_up, input.count);
  const ExpertMatrix down(input.down, input.count);
  const at::Tensor projected = new_matrix(sorted.size(), gate_up.outputs());
  const at::Tensor outputs = new_matrix(sorted.size(), down.outputs());
  sorted.for_each_expert([&](Index expert) {
    thread_local Buffer gathered;
    const Matrix own = sorted.part(expert, projected);
    gate_up.forward(expert, sorted.gather(expert, input.input, gathered), own);
    down.forward(expert, weighted_activations(input, sorted.of(expert), own), sorted.part(expert, outputs));
  });
  at::Tensor out = new_matrix_like(input.input);
  sorted.sum_into(*input.down.packed_by, outputs, out);

  const auto trained = [](const LinearWeights& layer) {
    return layer.low_rank ? layer.low_rank->down.weight : layer.weight;
  };
  const Tensors inputs{input.input, input.weights, trained(input.gate_up), trained(input.down)};
  if (!needs_backward(inputs)) return out;
  return with_backward(inputs, {out}, [input, sorted = std::move(sorted), projected](const Tensors& d) {
    return experts_backward(input, sorted, projected, d[0]);
  })[0];
}

}  // namespace troupe::cpu
