#pragma once

#include "engines/algorithms/loss.h"
#include "engines/model/device_batch.h"
#include "engines/training/micro_batch.h"

namespace troupe {

/// The balancing loss and the metrics of a mixture of experts, for passes that have a loss.
struct RouterTotals {
  RoutingShape routing;
  double balance_coef = 0;
  DeviceTotals* totals = nullptr;

  /// Has the pass over `batch` measure its routing, and differentiate the balancing loss.
  void prepare(const MicroBatch& micro, DeviceBatch& batch) const;

  /// Adds what that pass has measured to the totals.
  void collect(const DeviceBatch& batch) const;
};

}  // namespace troupe
