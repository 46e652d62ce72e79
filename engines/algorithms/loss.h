#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "messages/training.h"

namespace troupe {

/// Sums that stay on their device until all are read together, since each read makes the host wait for a GPU.
class DeviceTotals {
 public:
  /// Adds the sum of `values`, without a gradient, to the total of that name.
  void add(std::string name, const at::Tensor& values);
  void read_into(Totals& totals) const;

 private:
  std::vector<std::string> names_;
  std::vector<at::Tensor> sums_;
};

/// Response tokens laid end to end: every tensor is 1-D with an entry per token, but for the candidates and their
/// columns, which have a row. Columns are 0 wherever the weight is 0.
struct LossInput {
  at::Tensor outputs;  ///< Log-probabilities from a policy, values from a critic. Differentiable.
  at::Tensor entropy;  ///< From a policy only. Differentiable.
  at::Tensor weights;
  std::map<std::string, at::Tensor> columns;
  /// The length of each response, or of its part in this input if the loss separates by token.
  std::vector<std::int64_t> lengths;
  /// The trainer sets these two, so that UnmaskedTokens need not wait for a GPU: the places whose weight is not 0, and
  /// where to leave totals.
  at::Tensor unmasked;
  DeviceTotals* totals = nullptr;
  at::Tensor candidates;  ///< Their log-probabilities, if the responses have any. Differentiable.
};

struct LossOutput {
  at::Tensor loss;  ///< A scalar: the sum of weight * token loss. The optimiser step applies the denominator.
  Totals totals;    ///< The engine adds `loss`, `tokens` and `entropy` itself.
};

class Loss {
 public:
  virtual ~Loss() = default;

  [[nodiscard]] virtual LossOutput evaluate(const LossInput& input) const = 0;

  /// True if each token's term depends on that token alone. The loss may then be given parts of responses, and the
  /// output head runs once instead of twice.
  [[nodiscard]] virtual bool separates_by_token() const { return false; }

  /// True if the response's loss and gradient are exactly zero whatever the model says, so that it can be skipped.
  [[nodiscard]] virtual bool ignores(const TrainingResponse& /*response*/) const { return false; }
};

}  // namespace troupe
