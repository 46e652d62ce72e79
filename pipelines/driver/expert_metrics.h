#pragma once

#include "messages/train_result.h"
#include "messages/training.h"

namespace troupe {

/// Adds the `experts/` metrics, if the policy's totals are those of a mixture of experts.
inline void report_experts(Totals totals, Metrics& metrics) {
  if (totals[total::balance_weight] == 0.0) return;
  metrics["experts/balance"] = totals[total::balance] / totals[total::balance_weight];
  metrics["experts/max_load"] = totals[total::max_load] / totals[total::tokens];
  if (totals[total::replayed] > 0.0) {
    metrics["experts/changed_fraction"] = totals[total::rerouted] / totals[total::replayed];
  }
}

}  // namespace troupe
