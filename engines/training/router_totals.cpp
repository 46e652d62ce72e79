#include "engines/training/router_totals.h"

#include <ATen/ops/zeros.h>

#include "engines/ops/common/tensors.h"

namespace troupe {

void RouterTotals::prepare(const MicroBatch& micro, DeviceBatch& batch) const {
  if (routing.layers == 0 || micro.responses.empty()) return;
  std::vector<float> weights;
  std::vector<Index> responses;
  for (Index index = 0; index < std::ssize(micro.responses); ++index) {
    weights.insert(weights.end(), micro.responses[index]->weights.begin(), micro.responses[index]->weights.end());
    responses.resize(weights.size(), index);
  }
  RouterTables& tables = batch.router;
  tables.token_weights = to_tensor(weights, batch.device);
  tables.responses = to_tensor(responses, batch.device);
  tables.response_count = std::ssize(micro.responses);
  tables.balance_coef = balance_coef / static_cast<double>(routing.layers);
  tables.statistics = at::zeros({routing.layers, RouterTables::count}, tables.token_weights.options());
}

void RouterTotals::collect(const DeviceBatch& batch) const {
  const RouterTables& tables = batch.router;
  if (!tables.statistics.defined()) return;
  const at::Tensor means = tables.statistics.mean(0);
  if (balance_coef > 0) totals->add(total::loss, means[RouterTables::balance].mul(balance_coef));
  totals->add(total::balance, means[RouterTables::balance]);
  totals->add(total::balance_weight, tables.token_weights.abs());
  totals->add(total::max_load, means[RouterTables::max_load]);
  totals->add(total::replayed, means[RouterTables::replayed]);
  totals->add(total::rerouted, means[RouterTables::changed]);
}

}  // namespace troupe
