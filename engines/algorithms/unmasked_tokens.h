#pragma once

#include <string>

#include "engines/algorithms/loss.h"

namespace troupe {

/// A loss's input without its masked tokens. Multiplying by a zero weight instead would let a NaN through.
class UnmaskedTokens {
 public:
  explicit UnmaskedTokens(const LossInput& input, bool whole_responses = true)
      : input_(&input),
        places_(input.unmasked.defined() ? input.unmasked : input.weights.nonzero().squeeze(1)),
        whole_responses_(whole_responses) {}

  /// With the masked tokens.
  [[nodiscard]] const LossInput& input() const { return *input_; }
  [[nodiscard]] at::Tensor outputs() const { return pick(input_->outputs); }
  [[nodiscard]] at::Tensor entropy() const { return pick(input_->entropy); }
  [[nodiscard]] at::Tensor candidates() const { return pick(input_->candidates); }
  [[nodiscard]] bool has(const std::string& name) const { return input_->columns.contains(name); }
  [[nodiscard]] at::Tensor column(const std::string& name) const;

  /// Gives each token the sum, or the mean, of `values` over its response. They throw in a loss that
  /// `separates_by_token`, since the trainer gives that one only parts of responses.
  [[nodiscard]] at::Tensor response_sums(const at::Tensor& values) const;
  [[nodiscard]] at::Tensor response_means(const at::Tensor& values) const;

  /// The same sums, one for each response, in double precision.
  [[nodiscard]] at::Tensor sum_of_each(const at::Tensor& values) const;

  [[nodiscard]] at::Tensor weighted_sum(const at::Tensor& token_losses) const {
    return token_losses.mul(pick(input_->weights)).sum();
  }

  /// Adds the unweighted sum of `values` to a total: in `totals` at once, or else through the trainer.
  void add_total(Totals& totals, const std::string& name, const at::Tensor& values) const;

 private:
  [[nodiscard]] at::Tensor pick(const at::Tensor& tensor) const { return tensor.index_select(0, places_); }
  /// The index of each token's response.
  [[nodiscard]] at::Tensor owners() const;

  const LossInput* input_;
  at::Tensor places_;
  bool whole_responses_;
};

/// An unweighted sum without a gradient, for `Totals`. Unlike `add_total`, it waits for a GPU.
inline double plain_sum(const at::Tensor& tensor) {
  return tensor.detach().sum(at::kDouble).item<double>();
}

}  // namespace troupe
