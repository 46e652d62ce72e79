#include "engines/algorithms/loss.h"

#include <ATen/ops/stack.h>

#include <utility>

namespace troupe {

void DeviceTotals::add(std::string name, const at::Tensor& values) {
  sums_.push_back(values.detach().sum(at::kDouble));
  names_.push_back(std::move(name));
}

void DeviceTotals::read_into(Totals& totals) const {
  if (sums_.empty()) return;
  const at::Tensor host = at::stack(sums_).cpu();
  const auto* sum = host.const_data_ptr<double>();
  for (const std::string& name : names_) totals[name] += *sum++;
}

}  // namespace troupe
