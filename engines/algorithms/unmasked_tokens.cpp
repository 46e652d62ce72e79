#include "engines/algorithms/unmasked_tokens.h"

#include <stdexcept>

#include "engines/ops/common/tensors.h"

namespace troupe {

at::Tensor UnmaskedTokens::column(const std::string& name) const {
  if (!has(name)) throw std::invalid_argument("the loss needs the column '" + name + "'");
  return pick(input_->columns.at(name));
}

void UnmaskedTokens::add_total(Totals& totals, const std::string& name, const at::Tensor& values) const {
  if (input_->totals != nullptr) {
    input_->totals->add(name, values);
  } else {
    totals[name] += plain_sum(values);
  }
}

at::Tensor UnmaskedTokens::owners() const {
  if (!whole_responses_)
    throw std::logic_error("a loss that sums over responses must override separates_by_token to return false");
  std::vector<std::int64_t> response_of_token;
  std::int64_t responses = 0;
  for (const std::int64_t length : input_->lengths) {
    response_of_token.insert(response_of_token.end(), length, responses++);
  }
  if (std::ssize(response_of_token) != input_->weights.numel()) {
    throw std::invalid_argument("the loss needs the length of each response");
  }
  return pick(to_tensor(response_of_token, places_.device()));
}

at::Tensor UnmaskedTokens::sum_of_each(const at::Tensor& values) const {
  const at::Tensor precise = values.to(at::kDouble);
  return precise.new_zeros({std::ssize(input_->lengths)}).index_add(0, owners(), precise);
}

at::Tensor UnmaskedTokens::response_sums(const at::Tensor& values) const {
  return sum_of_each(values).index_select(0, owners()).to(values.scalar_type());
}

at::Tensor UnmaskedTokens::response_means(const at::Tensor& values) const {
  return response_sums(values).div(response_sums(values.new_ones(values.sizes())));
}

}  // namespace troupe
