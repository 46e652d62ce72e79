#pragma once

#include <ATen/core/Tensor.h>

#include "engines/ops/common/basics.h"

namespace troupe {

/// What the routers of one pass read and write on the device. A pass skips any tensor that is undefined.
struct RouterTables {
  /// [rows, layers with experts, experts a token], in int32, with -1 where there is none. The last layer routes only
  /// the output rows.
  at::Tensor given;   ///< The experts to take in place of the router's own choice.
  at::Tensor chosen;  ///< The pass writes the experts that it took.

  // For the balancing loss and the metrics, which are about the output rows.
  at::Tensor token_weights;  ///< In the loss.
  at::Tensor responses;      ///< The index of each row's response.
  Index response_count = 0;
  double balance_coef = 0;  ///< Of each layer's loss.
  at::Tensor statistics;    ///< [layers with experts, Statistic::count]. The pass writes it.

  enum Statistic : std::uint8_t {
    balance,   ///< The balancing loss before its coefficient. It is the sum of the weights if the load is even.
    max_load,  ///< The busiest expert's unmasked tokens, over the mean, times the number of those tokens.
    replayed,  ///< The unmasked tokens whose experts were given,
    changed,   ///< and those of them for which the router would have chosen others.
    count,
  };
};

}  // namespace troupe
