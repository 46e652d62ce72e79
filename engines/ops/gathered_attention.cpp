#include "engines/ops/gathered_attention.h"

#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <memory>
#include <tuple>

#include "engines/ops/backward.h"
#include "engines/ops/ragged_attention.h"
#include "engines/ops/twins.h"

namespace troupe {
namespace {

struct Plan {
  std::vector<Segment> segments;
  RaggedBatch batch;
  at::Tensor key_rows;
};

Plan make_plan(const std::vector<Segment>& segments, at::Device device) {
  Plan plan{.segments = segments};
  std::vector<Index> key_rows;
  for (const Segment& segment : segments) {
    for (Index row = 0; row < segment.prefix_rows; ++row) key_rows.push_back(segment.prefix_first_row + row);
    for (Index row = 0; row < segment.rows; ++row) key_rows.push_back(segment.first_row + row);
    plan.batch.add(segment.rows, segment.prefix_rows + segment.rows);
  }
  plan.batch.send_to(device);
  plan.key_rows = to_tensor(key_rows, device);
  return plan;
}

/// Every layer of a pass asks for the same plan.
std::shared_ptr<const Plan> plan_for(const std::vector<Segment>& segments, at::Device device) {
  thread_local std::shared_ptr<const Plan> last;
  const auto fields = [](const Segment& segment) {
    return std::tuple(segment.first_row, segment.rows, segment.prefix_first_row, segment.prefix_rows);
  };
  if (!last || !std::ranges::equal(last->segments, segments, {}, fields, fields) || last->key_rows.device() != device) {
    last = std::make_shared<const Plan>(make_plan(segments, device));
  }
  return last;
}

/// As index_select, whose backward pass would sum a shared row's gradients in bf16.
at::Tensor gather_rows(const at::Tensor& source, const at::Tensor& rows) {
  if (!needs_backward({source})) return source.index_select(0, rows);
  const auto backward = [sizes = source.sizes().vec(), rows](const Tensors& d) {
    const at::Tensor sums = at::zeros(sizes, d[0].options().dtype(at::kFloat));
    return Tensors{sums.index_add_(0, rows, d[0].to(at::kFloat)).to(d[0].scalar_type())};
  };
  return with_backward({source}, {source.detach().index_select(0, rows)}, backward)[0];
}

}  // namespace

at::Tensor gathered_attention(const AttentionInput& input, const std::vector<Segment>& segments) {
  const std::shared_ptr<const Plan> plan = plan_for(segments, input.qkv.device());
  const auto attend = [plan, window = input.window](const Tensors& heads) {
    const Tensors seen = gather_rows(heads[1], plan->key_rows).unbind(1);
    return Tensors{ragged_attention({.queries = heads[0], .keys = seen[0], .values = seen[1]}, plan->batch, window)};
  };
  const SplitHeads all = split_heads(input);
  const Tensors heads{all.queries.narrow(0, segments.front().first_row, plan->batch.queries().total()),
                      at::stack({all.keys, all.values}, 1)};
  // With many short responses to a long prompt, every layer's copies together would outweigh all other activations.
  const bool keeps_copies = plan->batch.keys().total() <= kept_copies_per_row * input.qkv.size(0);
  return (keeps_copies ? attend(heads) : recomputed(heads, attend)).front();
}

}  // namespace troupe
