#include "engines/ops/checks/trials.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/full.h>
#include <ATen/ops/randn.h>
#include <c10/util/accumulate.h>

#include <array>
#include <numeric>

#include "engines/ops/attention.h"
#include "engines/ops/common/tensors.h"
#include "engines/ops/linear.h"
#include "engines/ops/logits.h"
#include "engines/ops/rowwise.h"
#include "engines/support/random.h"

namespace troupe::checks {
namespace {

constexpr Index group_size = 8;

double bytes_of(const Side& side, Index values) {
  return static_cast<double>(values) * static_cast<double>(side.options.dtype().itemsize());
}

/// Gives the operation's outputs, and then each input's gradient for a random projection of them.
std::function<Tensors()> with_gradients(const Side& side, Tensors inputs,
                                        std::function<Tensors(const Tensors&)> operation) {
  return [side, inputs = std::move(inputs), operation = std::move(operation), directions = Tensors()]() mutable {
    const c10::AutoGradMode on(true);
    Tensors leaves;
    for (const at::Tensor& input : inputs) leaves.push_back(input.detach().requires_grad_());
    Tensors results = operation(leaves);
    while (directions.size() < results.size()) {
      const at::Tensor& output = results[directions.size()];
      directions.push_back(side.values(output.sizes(), 100 + directions.size()).to(output.scalar_type()));
    }
    run_backward(results, directions);
    for (const at::Tensor& leaf : leaves) {
      if (leaf.grad().defined()) results.push_back(leaf.grad());
    }
    return results;
  };
}

NormKind norm_of(const Shape& shape) {
  return {.eps = 1e-5, .zero_centered = shape.zero_centered};
}

Trial try_norm(const Side& side, const Shape& shape) {
  const auto operation = [side, kind = norm_of(shape)](const Tensors& x) {
    const Normed first = (side.is_reference ? reference::add_norm : add_norm)(x[0], x[1], {.weight = x[2]}, kind);
    return Tensors{first.sum,
                   (side.is_reference ? reference::normalize : normalize)(first.normed, {.weight = x[3]}, kind)};
  };
  const std::array sizes{shape.rows, shape.hidden};
  const Tensors inputs{side.values(sizes, 1), side.values(sizes, 2), side.parameter(shape.hidden, 3),
                       side.parameter(shape.hidden, 4)};
  return {.run = with_gradients(side, inputs, operation), .bytes = bytes_of(side, 13 * shape.rows * shape.hidden)};
}

Trial try_activation(const Side& side, const Shape& shape) {
  const auto operation = [side, kind = shape.activation](const Tensors& x) {
    return Tensors{(side.is_reference ? reference::activate : activate)(x[0], kind)};
  };
  return {.run = with_gradients(side, {side.values({shape.rows, 2 * shape.intermediate}, 1)}, operation),
          .bytes = bytes_of(side, 8 * shape.rows * shape.intermediate)};
}

/// The weight's gradient comes first. The CPU kernels keep theirs packed, so there the reference's is packed too.
Trial try_product(const Side& side, const Shape& shape) {
  const LinearWeights dense{.weight = side.parameter({shape.intermediate, shape.hidden}, 1),
                            .casts = std::make_shared<CastWeights>()};
  const LinearWeights layer =
      side.is_reference || cpu::kernels_for(side.options) == nullptr ? dense : cpu::packed(dense);
  layer.weight.requires_grad_();
  const auto both_ways = with_gradients(side, {side.values({shape.rows, shape.hidden}, 2)}, [=](const Tensors& x) {
    return Tensors{side.is_reference ? reference::linear(x[0], layer, nullptr) : linear(x[0], layer)};
  });
  const auto run = [layer, both_ways] {
    Tensors results = both_ways();
    const at::Tensor& sum = layer.weight.grad();
    results.insert(results.begin(),
                   sum.dim() == 2 ? sum : sum.transpose(1, 2).flatten(0, 1).narrow(0, 0, layer.rows()));
    return results;
  };
  return {.run = run,
          .precise_results = 1,
          .flops = 6 * static_cast<double>(shape.rows * shape.hidden * shape.intermediate)};
}

/// The projection of some rows, and the weights of its QK-norm.
struct AttentionOperands {
  AttentionOperands(const Side& side, const Shape& shape, Index rows, std::uint64_t seed)
      : input{.shape = shape.heads,
              .qkv = side.values({rows, shape.heads.qkv_width()}, seed),
              .interleaved = shape.interleaved,
              .window = shape.window} {
    if (shape.rotated_dims > 0) {
      const at::Tensor angles = side.parameter({rows, shape.rotated_dims / 2}, seed + 1);
      input.rope_cos_sin = at::cat({angles.cos(), angles.sin()}, 1);
    }
    // Gains near 1 leave attention as soft as bf16 can follow.
    for (LinearWeights& norm : *norms) {
      norm.weight = side.parameter(shape.heads.head_dim, &norm - norms->data()).clamp(-1, 1).mul(16).round().div(64);
      if (!shape.zero_centered) norm.weight.add_(1);
    }
    if (shape.qk_norm) input.norm = {.queries = &norms->front(), .keys = &norms->back(), .kind = norm_of(shape)};
  }

  AttentionInput input;
  std::shared_ptr<std::array<LinearWeights, 2>> norms = std::make_shared<std::array<LinearWeights, 2>>();
};

/// A prompt, and responses that follow it.
Trial try_packed_attention(const Side& side, const Shape& shape) {
  std::vector<Segment> segments{{.rows = std::min(shape.prompt, shape.rows / 2)}};
  double pairs = 0;
  for (Index row = segments[0].rows; row < shape.rows; row += segments.back().rows) {
    const Index rows = std::min(shape.response, shape.rows - row);
    segments.push_back({.first_row = row, .rows = rows, .prefix_rows = segments[0].rows});
    pairs += static_cast<double>(rows * (2 * segments[0].rows + rows)) / 2;
  }
  std::function<at::Tensor(const AttentionInput&)> attend = PackedAttention(segments, side.options);
  if (side.is_reference) {
    attend = [plan = std::make_shared<reference::GatherPlan>(segments, at::kCPU, reference::ragged_attention)](
                 const AttentionInput& input) {
      return reference::packed_attention(input, reference::rotate_heads(input), plan);
    };
  }
  const AttentionOperands operands(side, shape, shape.rows, 2);
  const auto operation = [operands, attend](const Tensors& x) {
    AttentionInput input = operands.input;
    input.qkv = x[0];
    *operands.norms = {LinearWeights{.weight = x[1]}, LinearWeights{.weight = x[2]}};
    return Tensors{attend(input)};
  };
  const Tensors inputs{operands.input.qkv, operands.norms->front().weight, operands.norms->back().weight};
  return {.run = with_gradients(side, inputs, operation),
          .flops = 12 * pairs * static_cast<double>(shape.heads.query_width())};
}

/// Groups whose prompts and responses are prefilled, and then one decode step of them all.
template <class Cache>
Trial try_cache(const Side& side, const Shape& shape, Index pages_needed, const std::shared_ptr<Cache>& cache) {
  const auto pages = std::make_shared<std::vector<Page>>(pages_needed);
  std::iota(pages->rbegin(), pages->rend(), 0);
  std::span<const Page> unused = *pages;
  const auto take = [&unused](Index tokens) {
    const PageRun run{.pages = unused.first(ceil_div(tokens, page_tokens)), .tokens = tokens};
    unused = unused.subspan(run.pages.size());
    return run;
  };
  std::vector<CachedSegment> decoding;
  at::Tensor prefilled;
  Index keys = 0;
  for (Index group = 0; group < shape.groups; ++group) {
    const PageRun prompt = take(shape.prompt);
    std::vector<CachedSegment> segments{{.rows = prompt.tokens, .own = prompt}};
    Index rows = prompt.tokens;
    for (Index response = 0; response < group_size; ++response) {
      const PageRun own = take(std::max<Index>(shape.response - response, 1));
      decoding.push_back({.first_row = std::ssize(decoding), .rows = 1, .prefix = prompt, .own = own});
      if (own.tokens == 1) continue;
      segments.push_back(
          {.first_row = rows, .rows = own.tokens - 1, .prefix = prompt, .own = {own.pages, own.tokens - 1}});
      rows += segments.back().rows;
    }
    cache->prepare(segments);
    prefilled = cache->attend(0, AttentionOperands(side, shape, rows, 2 * group + 2).input);
    keys += rows + group_size;
  }
  const auto step = std::make_shared<std::vector<CachedSegment>>(std::move(decoding));
  cache->prepare(*step);
  const AttentionOperands operands(side, shape, std::ssize(*step), 99);
  return {
      .run = [pages, step, cache, operands, prefilled] { return Tensors{cache->attend(0, operands.input), prefilled}; },
      .bytes = bytes_of(side, keys * 2 * shape.heads.kv_heads * shape.heads.head_dim)};
}

Trial try_paged_attention(const Side& side, const Shape& shape) {
  const std::vector<KvSpec> layers{{.shape = shape.heads, .window = shape.window}};
  const Index pages =
      shape.groups * (ceil_div(shape.prompt, page_tokens) + group_size * ceil_div(shape.response, page_tokens));
  if (!side.is_reference) return try_cache(side, shape, pages, std::make_shared<KvCache>(layers, pages, side.options));
  return try_cache(
      side, shape, pages,
      std::make_shared<reference::GatheringCache>(layers, pages, side.options, reference::ragged_attention));
}

Token random_id(const Shape& shape, std::uint64_t row, std::uint64_t index) {
  return static_cast<Token>(random_bits({row, index}) % shape.vocabulary);
}

/// Every third row was drawn from three ids.
Trial try_scores(const Side& side, const Shape& shape) {
  const auto ids = std::make_shared<std::vector<std::array<Token, 3>>>(shape.outputs);
  std::vector<Target> targets;
  for (std::array<Token, 3>& kept : *ids) {
    const Token token = random_id(shape, targets.size(), 0);
    kept = {static_cast<Token>((token + 7) % shape.vocabulary), token,
            static_cast<Token>((token + 1) % shape.vocabulary)};
    targets.push_back({.token = token, .kept = std::span(kept).first(targets.size() % 3 == 2 ? kept.size() : 0)});
  }
  const auto operation = [side, ids, targets](const Tensors& x) {
    // The product is a copy for the backward pass to write over.
    const TokenScores scores = (side.is_reference ? reference::score_tokens : score_tokens)(x[0].mul(2), targets, 0.8);
    return Tensors{scores.logprobs, scores.entropy};
  };
  return {.run = with_gradients(side, {side.values({shape.outputs, shape.vocabulary}, 1)}, operation),
          .precise_results = 2,
          .bytes = bytes_of(side, 7 * shape.outputs * shape.vocabulary)};
}

/// A few distinct logits hold nearly all the mass, so that neither a tie nor rounding decides a draw.
Trial try_sampler(const Side& side, const Shape& shape) {
  static const std::array<SamplingSettings, 5> settings{{{},
                                                         {.temperature = 0},
                                                         {.temperature = 2, .top_k = 9},
                                                         {.temperature = 1.5, .top_p = 0.9},
                                                         {.top_k = 7, .top_p = 0.6}}};
  constexpr Index peaks = 24;
  constexpr Index modulus = 251;  // Ids are compared as small numbers, so that an error of one is a large error.
  const at::Tensor logits = at::full({shape.outputs, shape.vocabulary}, -60, at::device(at::kCPU).dtype(at::kFloat));
  std::vector<TokenDraw> draws;
  for (Index row = 0; row < shape.outputs; ++row) {
    for (Index peak = 0; peak < peaks; ++peak) {
      floats(logits)[row * shape.vocabulary + random_id(shape, row, peak)] = static_cast<float>(2 * peak - peaks) / 16;
    }
    // A whole batch is timed as RL samples by default.
    const SamplingSettings& own = settings.at(shape.outputs > 2 * std::ssize(settings) ? 0 : row % settings.size());
    draws.push_back({.row = row, .settings = &own, .uniform = random_uniform({static_cast<std::uint64_t>(row)})});
  }
  const auto run = [side, draws, placed = logits.to(side.options)] {
    std::array<std::vector<double>, 4> columns;
    for (const DrawnToken& drawn : (side.is_reference ? reference::draw_tokens : draw_tokens)(placed, draws)) {
      columns[0].push_back(drawn.logprob);
      columns[1].push_back(static_cast<double>(drawn.token % modulus));
      columns[2].push_back(static_cast<double>(drawn.kept.size()));
      columns[3].push_back(
          static_cast<double>(std::accumulate(drawn.kept.begin(), drawn.kept.end(), Index{0}) % modulus));
    }
    Tensors results;
    for (const std::vector<double>& column : columns) results.push_back(to_tensor(column, at::kCPU));
    return results;
  };
  return {.run = run, .precise_results = 4, .bytes = bytes_of(side, shape.outputs * shape.vocabulary)};
}

/// The graph is captured on one input, and replayed on another.
Trial try_graph(const Side& side, const Shape& shape) {
  const Index rows = shape.groups * group_size;
  const at::Tensor input = side.values({rows, shape.hidden}, 1);
  const at::Tensor later = side.values({rows, shape.hidden}, 2);
  const LinearWeights layer{.weight = side.values({shape.intermediate, shape.hidden}, 3)};
  if (side.is_reference) return {.run = [=] { return Tensors{reference::linear(later, layer, nullptr)}; }};
  at::Tensor output = linear(input, layer);
  const std::shared_ptr<cuda::GraphPool> pool = cuda::backend_of(input.device())->graph_pool(input.device());
  const cuda::GraphPool::Replay replay = pool->capture([&] { output = linear(input, layer); });
  input.copy_(later);
  return {.run = [pool, replay, input, layer, output] {
    replay();
    return Tensors{output};
  }};
}

}  // namespace

at::Tensor Side::values(at::IntArrayRef sizes, std::uint64_t seed) const {
  constexpr Index period = 1'000'003;  // A larger tensor repeats on its device, out of step with its rows.
  const Index count = c10::multiply_integers(sizes);
  const at::Tensor drawn = at::randn({std::min(count, period)}, at::detail::createCPUGenerator(seed),
                                     at::device(at::kCPU).dtype(at::kFloat));
  at::Tensor all = drawn.to(at::kBFloat16).to(options.dtype()).to(options.device());
  if (count > period) all = all.repeat(ceil_div(count, period)).narrow(0, 0, count);
  return all.view(sizes);
}

at::Tensor Side::parameter(at::IntArrayRef sizes, std::uint64_t seed) const {
  return Side{.options = options.dtype(at::kFloat)}.values(sizes, seed);
}

std::span<const Check> all_checks() {
  using enum cuda::Fused;
  // Until paged attention is allowed, the cache gathers its keys for ATen's attention.
  static constexpr std::array<Check, 10> all{{{norm, "add and norm", try_norm},
                                              {activation, "activation", try_activation},
                                              {weight_gradient, "matrix product", try_product},
                                              {attention, "attention", try_packed_attention},
                                              {attention, "gathered attention", try_paged_attention, true},
                                              {heads, "QK-norm and RoPE", try_packed_attention, true},
                                              {paged_attention, "paged attention", try_paged_attention},
                                              {scores, "log-probabilities", try_scores},
                                              {sampler, "sampler", try_sampler},
                                              {graph, "CUDA graph", try_graph, true}}};
  return all;
}

}  // namespace troupe::checks
