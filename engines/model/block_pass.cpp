#include "engines/model/block_pass.h"

#include <utility>

#include "engines/ops/linear.h"
#include "engines/ops/rowwise.h"

namespace troupe {

at::Tensor BlockPass::project_input(std::size_t parameter) const {
  if (!modules.norm) return linear(tp.gather_rows(input.normed, rows), weights(parameter));
  const auto again = [sum = input.sum, &scales = provider.module(*modules.norm), kind = norm, &ranks = tp,
                      count = rows] { return ranks.gather_rows(normalize(sum, scales, kind), count); };
  return linear(tp.gather_rows(input.normed, rows), weights(parameter), for_backward(again));
}

at::Tensor BlockPass::project_output(at::Tensor inner, std::size_t parameter, Remake remake_inner) const {
  if (output_rows.defined()) {
    inner = inner.index_select(0, output_rows);
    remake_inner = nullptr;
  }
  LinearWeights module = weights(parameter);
  if (tp.place().rank > 0) module.bias.reset();  // The sum over the ranks must include the bias only once.
  return tp.scatter_sum(linear(inner, module, std::move(remake_inner)));
}

}  // namespace troupe
