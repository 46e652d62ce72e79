#include "engines/distributed/tensor_parallel.h"

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <utility>

#include "engines/ops/common/autograd.h"

namespace troupe {

TensorParallel::TensorParallel(std::shared_ptr<RankGroup> tp_group, ResidualRows rows)
    : tp_group_(std::move(tp_group)) {
  if (tp_group_) place_ = {.rank = tp_group_->rank(), .size = tp_group_->size()};
  splits_rows_ = rows == ResidualRows::split && !is_alone();
}

at::Tensor TensorParallel::padded(const at::Tensor& matrix) const {
  const std::int64_t missing = place_.largest_part(matrix.size(0)) * place_.size - matrix.size(0);
  return missing > 0 ? at::constant_pad_nd(matrix, {0, 0, 0, missing}) : matrix.contiguous();
}

at::Tensor TensorParallel::gathered(const at::Tensor& own, std::int64_t rows) const {
  const at::Tensor all = at::empty({own.size(0) * place_.size, own.size(1)}, own.options());
  tp_group_->wait(tp_group_->all_gather(own.detach().contiguous(), all));
  return all.narrow(0, 0, rows).variable_data();
}

at::Tensor TensorParallel::scattered(const at::Tensor& partial) const {
  at::Tensor own = at::zeros({place_.largest_part(partial.size(0)), partial.size(1)}, partial.options());
  tp_group_->wait(tp_group_->reduce_scatter(padded(partial.detach()), own));
  return own;
}

at::Tensor TensorParallel::reduced(const at::Tensor& own, Reduction reduction) const {
  at::Tensor all = own.detach().clone(at::MemoryFormat::Contiguous);
  tp_group_->wait(tp_group_->all_reduce(all, reduction));
  return all;
}

at::Tensor TensorParallel::own_rows(const at::Tensor& all) const {
  return splits_rows_ ? padded(all).chunk(place_.size)[place_.rank] : all;
}

at::Tensor TensorParallel::gather_rows(const at::Tensor& own, std::int64_t rows) const {
  if (!splits_rows_) return own;
  at::Tensor all = gathered(own, rows);
  if (!needs_backward({own})) return all;
  return with_backward({own}, {all}, [*this](const Tensors& d) { return Tensors{scattered(d[0])}; })[0];
}

at::Tensor TensorParallel::scatter_sum(const at::Tensor& partial) const {
  if (!splits_rows_) return sum(partial);
  at::Tensor own = scattered(partial);
  if (!needs_backward({partial})) return own;
  return with_backward({partial}, {own},
                       [*this, rows = partial.size(0)](const Tensors& d) { return Tensors{gathered(d[0], rows)}; })[0];
}

at::Tensor TensorParallel::sum(const at::Tensor& partial) const {
  if (is_alone()) return partial;
  at::Tensor all = reduced(partial, Reduction::sum);
  if (!needs_backward({partial})) return all;
  return with_backward({partial}, {all}, [](const Tensors& d) { return d; })[0];
}

at::Tensor TensorParallel::sum_for_shards(const at::Tensor& partial) const {
  if (is_alone() || !needs_backward({partial})) return sum(partial);
  return with_backward({partial}, {reduced(partial, Reduction::sum)},
                       [*this](const Tensors& d) { return Tensors{reduced(d[0], Reduction::sum)}; })[0];
}

at::Tensor TensorParallel::max(const at::Tensor& own) const {
  return is_alone() ? own.detach() : reduced(own, Reduction::max);
}

at::Tensor TensorParallel::gather_columns(const at::Tensor& own, std::int64_t columns) const {
  if (is_alone()) return own;
  const std::int64_t rows = own.size(0);
  const std::int64_t width = place_.largest_part(columns);
  const at::Tensor all = gathered(at::constant_pad_nd(own, {0, width - own.size(1)}), rows * place_.size);
  return all.view({place_.size, rows, width}).transpose(0, 1).flatten(1).narrow(1, 0, columns).contiguous();
}

}  // namespace troupe
