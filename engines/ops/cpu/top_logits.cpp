#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "engines/ops/cpu/cpu_ops.h"
#include "engines/ops/cpu/rows.h"

namespace troupe::cpu {

/// After the first few blocks of a row, most have nothing above the smallest value kept, and are passed over.
TopLogits top_logits(const CpuKernels& kernels, const at::Tensor& logits, Index count) {
  constexpr Index block_width = 128;
  const Index rows = logits.size(0);
  const TopLogits top{.values = at::full({rows, count}, Likeliest::vacant, logits.options()),
                      .ids = at::empty({rows, count}, logits.options().dtype(at::kLong)).zero_()};
  for_each_row(logits, [&](Index row) {
    const std::span<const float> all = row_of(logits, row);
    const std::span<float> values = row_of(top.values, row);
    const std::span ids(top.ids.data_ptr<std::int64_t>() + row * count, count);
    for (Index first = 0; first < std::ssize(all); first += block_width) {
      const Index end = std::min(first + block_width, std::ssize(all));
      if (kernels.maximum(&all[first], end - first) <= values.back()) continue;
      for (Index id = first; id < end; ++id) {
        if (!std::isgreater(all[id], values.back())) continue;
        const auto rank = std::ranges::upper_bound(values, all[id], std::greater()) - values.begin();
        std::shift_right(values.begin() + rank, values.end(), 1);
        std::shift_right(ids.begin() + rank, ids.end(), 1);
        values[rank] = all[id];
        ids[rank] = id;
      }
    }
  });
  return top;
}

}  // namespace troupe::cpu
