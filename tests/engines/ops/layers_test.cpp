#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include "engines/ops/attention.h"
#include "engines/ops/linear.h"
#include "engines/ops/logits.h"
#include "engines/ops/rowwise.h"
#include "engines/support/error.h"
#include "tests/engines/ops/kernel_check.h"

namespace troupe {
namespace {

using testing::check_against_reference;
using testing::check_near;
using testing::packed_attention;
using testing::random_tensor;

/// Some of the weight's rows, dense.
at::Tensor weight_rows(LinearWeights layer, Index first, Index count) {
  layer.weight = layer.weight.detach();
  return embed(at::arange(first, first + count, at::kLong), layer);
}

TEST_CASE("Unknown kernels are refused") {
  CHECK_THROWS_AS(select_kernels("sse"), InputError);
}

/// The results of `operation` on a layer in the selected kernels' form, and then the layer's own gradients, dense.
Tensors with_layer(const at::Tensor& input, Index out, Index in,
                   const std::function<at::Tensor(const at::Tensor&, const LinearWeights&)>& operation) {
  LinearWeights layer =
      cpu::packed(LinearWeights{.weight = random_tensor({out, in}, 2), .bias = random_tensor({out}, 3)});
  layer.weight.requires_grad_();
  layer.bias.requires_grad_();
  Tensors results =
      testing::outputs_and_gradients({input}, [&](const Tensors& x) { return Tensors{operation(x[0], layer)}; });
  layer.weight = at::Tensor(layer.weight.grad());
  results.insert(results.end(), {weight_rows(layer, 0, out), layer.bias.grad()});
  return results;
}

TEST_CASE("linear matches the reference form on ragged shapes") {
  const Index rows = GENERATE(1, 7, 13, 403);
  const Index in = GENERATE(1, 37, 701);
  const Index out = GENERATE(1, 25, 1100);
  CAPTURE(rows, in, out);
  check_against_reference([&] {
    return with_layer(random_tensor({rows, in}, 1), out, in,
                      [](const at::Tensor& x, const LinearWeights& layer) { return linear(x, layer); });
  });
}

TEST_CASE("A low-rank update matches the reference form, and leaves frozen weights without a gradient") {
  const Index rows = GENERATE(1, 211);
  const Index rank = GENERATE(1, 5, 16);
  const bool input_trains = GENERATE(false, true);
  CAPTURE(rows, rank, input_trains);
  check_against_reference([&] {
    const auto trainable = [](Index out, Index in) {
      LinearWeights matrix = cpu::packed(LinearWeights{.weight = random_tensor({out, in}, out)});
      matrix.weight.requires_grad_();
      return matrix;
    };
    const LowRank update{
        .down = trainable(2 * rank, 333),
        .parts = {{.up = trainable(21, rank), .first_row = 3}, {.up = trainable(401, rank), .first_row = 49}},
        .scale = 0.3};
    LinearWeights layer =
        cpu::packed(LinearWeights{.weight = random_tensor({450, 333}, 2), .bias = random_tensor({450}, 3)});
    layer.low_rank = std::make_shared<LowRank>(update);
    const at::Tensor input = random_tensor({rows, 333}, 1).requires_grad_(input_trains);
    Tensors results{linear(input, layer)};
    run_backward(results, {random_tensor({rows, 450}, 4)});
    CHECK_FALSE((layer.weight.grad().defined() || layer.bias.grad().defined()));
    if (layer.packed_by != nullptr) CHECK(linear(input.narrow(0, 0, 1), layer).equal(results[0].narrow(0, 0, 1)));
    if (input_trains) results.push_back(input.grad());
    for (LinearWeights matrix : {update.down, update.parts[0].up, update.parts[1].up}) {
      matrix.weight = at::Tensor(matrix.weight.grad());
      results.push_back(weight_rows(matrix, 0, matrix.rows()));
    }
    return results;
  });
}

TEST_CASE("A row's product does not depend on its batch") {
  if (cpu_kernels() == nullptr) SKIP("needs CPU kernels");
  const LinearWeights dense{.weight = random_tensor({333, 701}, 1), .bias = random_tensor({333}, 2)};
  const LinearWeights packed = cpu::packed(dense);
  REQUIRE(packed.packed_by != nullptr);
  const at::Tensor input = random_tensor({230, 701}, 3);
  const at::Tensor all = linear(input, packed);
  for (const Index rows : {1, 2, 5, 8, 32, 97, 229}) {
    CHECK(linear(input.narrow(0, 1, rows), packed).equal(all.narrow(0, 1, rows)));
  }
  CHECK(weight_rows(packed, 17, 300).equal(dense.weight.narrow(0, 17, 300)));
}

TEST_CASE("An int8 product is exact for weights on its grid, near otherwise, and independent of its batch") {
  const testing::UseKernels use(GENERATE(from_range(supported_kernels())));
  if (cpu_kernels() == nullptr) return;
  const Index in = GENERATE(7, 320, 701);
  const at::Tensor input = random_tensor({131, in}, 1);
  const auto relative_error = [&](const LinearWeights& layer) {
    const LinearWeights quantized = cpu::with_quantized(cpu::packed(layer));
    const at::Tensor actual = linear(input, quantized);
    for (const Index rows : {1, 4, 11})
      CHECK(linear(input.narrow(0, 3, rows), quantized).equal(actual.narrow(0, 3, rows)));
    const at::Tensor exact = input.matmul(layer.weight.t()).add(layer.bias);
    return actual.sub(exact).norm().div(exact.norm()).item<double>();
  };
  const at::Tensor weight = random_tensor({45, in}, 2);
  const at::Tensor bias = random_tensor({45}, 3);
  CHECK(relative_error({.weight = weight, .bias = bias}) < 0.01);
  CHECK(relative_error({.weight = weight.sign(), .bias = bias}) < 1e-4);
  input.fill_(1);  // The largest sums that there can be.
  CHECK(relative_error({.weight = weight.abs().sign(), .bias = bias}) < 1e-4);
}

TEST_CASE("A table used as embedding and as head gets both gradients") {
  const std::vector<std::int64_t> ids{3, 0, 3, 18};
  check_against_reference([&] {
    return with_layer(random_tensor({4, 11}, 1), 19, 11, [&](const at::Tensor& x, const LinearWeights& table) {
      return linear(embed(to_tensor(ids, at::kCPU), table).add(x), table);
    });
  });
}

TEST_CASE("Norms match the reference form") {
  const Index rows = GENERATE(1, 150);
  const Index width = GENERATE(5, 32, 579);
  const NormKind kind = GENERATE(NormKind{.eps = 1e-5}, NormKind{.eps = 1e-5, .layer_norm = true},
                                 NormKind{.eps = 1e-5, .zero_centered = true});
  Tensors inputs{random_tensor({rows, width}, 1).add(2), random_tensor({rows, width}, 2), random_tensor({width}, 3)};
  if (kind.layer_norm) inputs.push_back(random_tensor({width}, 4));
  check_against_reference(inputs, [&](const Tensors& x) {
    const LinearWeights layer{.weight = x[2], .bias = kind.layer_norm ? x[3] : at::Tensor()};
    const Normed out = add_norm(x[0], x[1], layer, kind);
    CHECK(normalize(out.sum, layer, kind).equal(out.normed));
    return Tensors{out.sum, out.normed, normalize(x[1], layer, kind)};
  });
}

TEST_CASE("Activations match the reference form, far into their tails too") {
  const Activation kind = GENERATE(Activation::swiglu, Activation::geglu_tanh, Activation::gelu_tanh);
  const double spread = GENERATE(1.0, 60.0);
  check_against_reference({random_tensor({700, 54}, 1).mul(spread)},
                          [&](const Tensors& x) { return Tensors{activate(x[0], kind)}; });
}

TEST_CASE("Token scores match the reference form, with and without kept ids") {
  const Index vocabulary = GENERATE(13, 50021);
  const double temperature = GENERATE(0.3, 1.0);
  const std::vector<Token> kept{12, 4, 7};
  const std::vector<Target> targets{{.token = 0}, {.token = 4, .kept = kept}, {.token = 12}};
  check_against_reference({random_tensor({3, vocabulary}, 1).mul(4)}, [&](const Tensors& x) {
    const TokenScores scores = score_tokens(x[0].clone(), targets, temperature);
    return Tensors{scores.logprobs, scores.entropy};
  });
}

TEST_CASE("Recomputation gives the same outputs and gradients") {
  const Tensors inputs{random_tensor({9, 14}, 1)};
  const auto body = [](const Tensors& x) { return Tensors{activate(x[0], Activation::swiglu), x[0].mul(2)}; };
  const Tensors kept = testing::outputs_and_gradients(inputs, body);
  const Tensors again = testing::outputs_and_gradients(inputs, [&](const Tensors& x) { return recomputed(x, body); });
  for (std::size_t index = 0; index < kept.size(); ++index) CHECK(again[index].equal(kept[index]));
}

at::Tensor random_cos_sin(Index rows, Index head_dim) {
  const at::Tensor angles = random_tensor({rows, head_dim / 2}, 5);
  return at::cat({angles.cos(), angles.sin()}, 1);
}

const std::vector<HeadShape>& head_shapes() {
  static const std::vector<HeadShape> shapes{{.heads = 6, .kv_heads = 2, .head_dim = 20, .softmax_scale = 0.31},
                                             {.heads = 2, .kv_heads = 2, .head_dim = 6},
                                             {.heads = 7, .kv_heads = 1, .head_dim = 64}};
  return shapes;
}

TEST_CASE("QK-norm matches the reference form") {
  const HeadShape shape = GENERATE(from_range(head_shapes()));
  const Index rows = GENERATE(1, 333);
  const Tensors inputs{random_tensor({rows, shape.qkv_width()}, 1), random_tensor({shape.head_dim}, 2),
                       random_tensor({shape.head_dim}, 3)};
  check_against_reference(inputs, [&](const Tensors& x) {
    const CpuKernels* const kernels = cpu::kernels_for(x[0]);
    const NormKind kind{.eps = 1e-5};
    return Tensors{kernels != nullptr
                       ? cpu::normalize_heads(*kernels, x[0], shape, {.weight = x[1]}, {.weight = x[2]}, kind)
                       : reference::normalize_heads(x[0], shape, {.weight = x[1]}, {.weight = x[2]}, kind)};
  });
}

/// Without RoPE, with whole and partial RoPE, and with windows that end inside and on the edge of a page.
std::vector<AttentionInput> attention_inputs(HeadShape shape, Index rows) {
  const at::Tensor qkv = random_tensor({rows, shape.qkv_width()}, 1).mul(2);
  const at::Tensor whole = random_cos_sin(rows, shape.head_dim);
  const at::Tensor part = random_cos_sin(rows, shape.head_dim - 2);
  return {{.shape = shape, .qkv = qkv},
          {.shape = shape, .qkv = qkv, .rope_cos_sin = whole},
          {.shape = shape, .qkv = qkv, .rope_cos_sin = part, .window = 1},
          {.shape = shape, .qkv = qkv, .rope_cos_sin = part, .interleaved = true, .window = 16},
          {.shape = shape, .qkv = qkv, .rope_cos_sin = whole, .interleaved = true, .window = 27}};
}

TEST_CASE("Packed attention matches the reference form over shared prefixes") {
  const HeadShape shape = GENERATE(from_range(head_shapes()));
  AttentionInput input = attention_inputs(shape, 140)[GENERATE(0, 1, 2, 3, 4)];
  CAPTURE(shape.head_dim, input.window);
  const std::vector<Segment> segments{{.first_row = 0, .rows = 53},
                                      {.first_row = 53, .rows = 1, .prefix_rows = 53},
                                      {.first_row = 54, .rows = 67, .prefix_rows = 53},
                                      {.first_row = 121, .rows = 1},
                                      {.first_row = 122, .rows = 18, .prefix_first_row = 121, .prefix_rows = 1}};
  check_against_reference({input.qkv}, [&](const Tensors& x) {
    input.qkv = x[0];
    return Tensors{packed_attention(input, segments)};
  });
}

TEST_CASE("Paged attention matches packed attention however the sequences are cut") {
  const std::string kernels = GENERATE(from_range(supported_kernels()));
  const testing::UseKernels use(kernels);
  const HeadShape shape = GENERATE(from_range(head_shapes()));
  // A prompt of 21 tokens, then two responses of 40.
  const AttentionInput all = attention_inputs(shape, 101)[GENERATE(1, 2, 3, 4)];
  CAPTURE(kernels, shape.head_dim, all.window);
  const std::vector<Page> prompt_pages{7, 2};
  const std::vector<Page> first_pages{0, 5, 3};
  const std::vector<Page> second_pages{6, 1, 4};
  const PageRun prompt{.pages = prompt_pages, .tokens = 21};

  KvCache cache(std::vector(2, KvSpec{shape, all.window}), 8, all.qkv.options());
  const std::vector<CachedSegment> whole{{.rows = 21, .own = prompt},
                                         {.first_row = 21, .rows = 40, .prefix = prompt, .own = {first_pages, 40}},
                                         {.first_row = 61, .rows = 40, .prefix = prompt, .own = {second_pages, 40}}};
  cache.prepare(whole);
  const at::Tensor at_once = cache.attend(1, all);
  const at::Tensor packed = packed_attention(all, {{.rows = 21},
                                                   {.first_row = 21, .rows = 40, .prefix_rows = 21},
                                                   {.first_row = 61, .rows = 40, .prefix_rows = 21}});
  check_near(at_once, packed);
  if (kernels != "plain") CHECK(at_once.equal(packed));

  for (Index token = 0; token < 40; ++token) {
    const auto pair = [token](const at::Tensor& rows) { return rows.slice(0, 21 + token, 101, 40).contiguous(); };
    const std::vector<CachedSegment> step{
        {.rows = 1, .prefix = prompt, .own = {first_pages, token + 1}},
        {.first_row = 1, .rows = 1, .prefix = prompt, .own = {second_pages, token + 1}}};
    AttentionInput input = all;
    input.qkv = pair(all.qkv);
    input.rope_cos_sin = pair(all.rope_cos_sin);
    cache.prepare(step);
    const at::Tensor decoded = cache.attend(1, input);
    check_near(decoded, pair(at_once));
    if (kernels != "plain") CHECK(decoded.equal(pair(at_once)));
  }
}

TEST_CASE("A response frees the pages that its sliding windows have left") {
  if (cpu_kernels() == nullptr) SKIP("needs CPU kernels");
  const HeadShape shape{.heads = 2, .kv_heads = 1, .head_dim = 16};
  const Index prompt_tokens = 5;
  const Index tokens = 10 * page_tokens;
  const std::vector<KvSpec> layers{{.shape = shape, .window = 20}, {.shape = shape}, {.shape = shape, .window = 3}};
  const at::Tensor qkv = random_tensor({prompt_tokens + tokens, shape.qkv_width()}, 1);
  Tensors expected;
  for (const KvSpec& layer : layers) {
    expected.push_back(packed_attention({.shape = shape, .qkv = qkv, .window = layer.window}, {{.rows = qkv.size(0)}}));
  }
  const std::vector<Page> pages{10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0};
  const PageRun prompt{.pages = std::span(pages).first(1), .tokens = prompt_tokens};
  cpu::PagedCache cache(*cpu_kernels(), layers);
  const auto advance = [&](const CachedSegment& segment, Index position) {
    cache.prepare(std::span(&segment, 1));
    for (Index layer = 0; layer < std::ssize(layers); ++layer) {
      const AttentionInput input{
          .shape = shape, .qkv = qkv.narrow(0, position, segment.rows), .window = layers[layer].window};
      REQUIRE(cache.attend(layer, input).equal(expected[layer].narrow(0, position, segment.rows)));
    }
  };
  advance({.rows = prompt_tokens, .own = prompt}, 0);
  const Index layer_page = cache.bytes_in_use() / 3;
  for (int response = 0; response < 2; ++response) {  // The second takes over the pages of the first.
    for (Index token = 0; token < tokens; ++token) {
      const PageRun own{.pages = std::span(pages).subspan(1, token / page_tokens + 1), .tokens = token + 1};
      advance({.rows = 1, .prefix = prompt, .own = own}, prompt_tokens + token);
    }
    CHECK(cache.bytes_in_use() == layer_page * (11 + 2 * (1 + 2)));
  }
}

}  // namespace
}  // namespace troupe
