#include <ATen/ops/cat.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>
#include <ATen/record_function.h>

#include <algorithm>
#include <cmath>
#include <future>
#include <limits>
#include <numeric>
#include <string_view>

#include "engines/ops/adamw.h"
#include "engines/ops/attention.h"
#include "engines/ops/cuda/cuda_ops.h"
#include "engines/ops/logits.h"
#include "engines/ops/reference/gathering_cache.h"
#include "engines/ops/tensor_options.h"
#include "engines/support/interrupt.h"
#include "engines/support/random.h"
#include "engines/weights/model_weights.h"
#include "tests/engines/devices/tested_devices.h"
#include "tests/engines/ops/kernel_check.h"
#include "tests/helpers/allocated_bytes.h"

// The expected values come from the best CPU kernels, in fp32.
namespace troupe {
namespace {

using testing::OnCpu;
using testing::OnCuda;
using testing::OnHost;
using testing::packed_attention;
using testing::random_tensor;
using testing::UseKernels;

template <class Device>
at::TensorOptions each_type() {
  return tensor_options(testing::placement_or_skip<Device>(GENERATE(ComputeType::fp32, ComputeType::bf16)));
}

at::Tensor exact_in_bf16(const at::Tensor& values) {
  return values.to(at::kBFloat16).to(at::kFloat);
}

void check_rows_match(const at::Tensor& actual, const at::Tensor& expected, at::ScalarType type) {
  REQUIRE(actual.sizes() == expected.sizes());
  const at::Tensor sizes = expected.norm(2, 1);
  const at::Tensor errors = actual.cpu().to(at::kFloat).sub(expected).norm(2, 1).div(sizes.add(sizes.mean()));
  CHECK(errors.max().item<double>() < (type == at::kBFloat16 ? 2e-2 : 1e-4));
}

/// No fused operator takes heads of 20, and flash attention does not take those of 264.
AttentionInput each_attention_input(Index rows) {
  const HeadShape shape = GENERATE(HeadShape{6, 2, 64}, HeadShape{2, 2, 16}, HeadShape{3, 1, 20}, HeadShape{2, 1, 264});
  const at::Tensor angles = random_tensor({rows, shape.head_dim / 2}, 2);
  return {.shape = shape,
          .qkv = exact_in_bf16(random_tensor({rows, shape.qkv_width()}, 1)),
          .rope_cos_sin = at::cat({angles.cos(), angles.sin()}, 1),
          .window = GENERATE(0, 27)};
}

AttentionInput moved(AttentionInput input, const at::TensorOptions& options) {
  input.qkv = input.qkv.to(options);
  input.rope_cos_sin = input.rope_cos_sin.to(options.device());
  return input;
}

TEMPLATE_TEST_CASE("Packed attention and its gradient match the CPU's", "", OnCpu, OnHost, OnCuda) {
  const at::TensorOptions options = each_type<TestType>();
  const AttentionInput input = each_attention_input(300);
  std::vector<Segment> segments{{.first_row = 0, .rows = 153},
                                {.first_row = 153, .rows = 1, .prefix_rows = 153},
                                {.first_row = 154, .rows = 127, .prefix_rows = 153},
                                {.first_row = 281, .rows = 1},
                                {.first_row = 282, .rows = 18, .prefix_first_row = 281, .prefix_rows = 1}};
  if (GENERATE(false, true)) segments.erase(segments.begin());
  CAPTURE(options, input.shape.head_dim, input.window, segments.size());
  const auto run = [&](const at::TensorOptions& where) {
    return testing::outputs_and_gradients({input.qkv}, [&](const Tensors& leaves) {
      AttentionInput recorded = input;
      recorded.qkv = leaves[0];
      const at::Tensor out = packed_attention(moved(recorded, where), segments);
      CHECK(out.dtype() == where.dtype());
      return Tensors{out.to(input.qkv.options())};
    });
  };
  const Tensors expected = run(input.qkv.options());
  const testing::UseForm<TestType> form;
  const Tensors actual = run(options);
  check_rows_match(actual[0], expected[0], options.dtype().toScalarType());
  check_rows_match(actual[1], expected[1], options.dtype().toScalarType());
}

TEST_CASE("Many short responses do not each keep their prompt's keys for the backward pass") {
  constexpr Index prompt = 200;
  constexpr Index responses = 50;
  std::vector<Segment> segments{{.rows = prompt}};
  for (Index row = prompt; row < prompt + responses; ++row) {
    segments.push_back({.first_row = row, .rows = 1, .prefix_rows = prompt});
  }
  const HeadShape shape{2, 2, 64};
  const AttentionInput input{.shape = shape,
                             .qkv = random_tensor({prompt + responses, shape.qkv_width()}, 1).requires_grad_()};
  const UseKernels plain("plain");
  packed_attention(input, segments);  // Warms up, so that the libraries allocate their buffers.

  const std::size_t before = testing::allocated_bytes();
  const at::Tensor out = packed_attention(input, segments);
  const std::size_t copies = responses * prompt * 2 * shape.query_width() * out.element_size();
  CHECK(out.requires_grad());
  CHECK(testing::allocated_bytes() < before + copies / 4);
}

TEMPLATE_TEST_CASE("Attention over the KV cache matches the CPU's over whole sequences", "", OnCpu, OnCuda) {
  const at::TensorOptions options = each_type<TestType>();
  // A prompt of 21 tokens, then two responses of 40.
  const AttentionInput all = each_attention_input(101);
  const Index gather_bytes = GENERATE(1, 1 << 30);
  CAPTURE(options, all.shape.head_dim, all.window, gather_bytes);
  const at::Tensor expected = packed_attention(all, {{.rows = 21},
                                                     {.first_row = 21, .rows = 40, .prefix_rows = 21},
                                                     {.first_row = 61, .rows = 40, .prefix_rows = 21}});

  const std::vector<Page> pages{7, 2, 0, 5, 3, 6, 1, 4};
  const PageRun prompt{.pages = std::span(pages).first(2), .tokens = 21};
  reference::GatheringCache cache({{all.shape, 5}, {all.shape, all.window}}, 8, options,
                                  options.device().is_cuda() ? cuda::ragged_attention : reference::ragged_attention,
                                  gather_bytes);
  const auto pass = [&](const std::vector<CachedSegment>& segments, const auto& pick_rows) {
    AttentionInput input = all;
    input.qkv = pick_rows(all.qkv);
    input.rope_cos_sin = pick_rows(all.rope_cos_sin);
    AttentionInput other_layer = input;
    other_layer.qkv = input.qkv.neg();
    other_layer.window = 5;
    cache.prepare(segments);
    cache.attend(0, moved(other_layer, options));
    check_rows_match(cache.attend(1, moved(input, options)), pick_rows(expected), options.dtype().toScalarType());
  };

  pass({{.rows = 21, .own = prompt}}, [](const at::Tensor& rows) { return rows.narrow(0, 0, 21); });
  Index done = 0;
  for (const Index count : {1, 1, 30, 1, 6, 1}) {
    pass({{.rows = count, .prefix = prompt, .own = {std::span(pages).subspan(2, 3), done + count}},
          {.first_row = count, .rows = count, .prefix = prompt, .own = {std::span(pages).last(3), done + count}}},
         [&](const at::Tensor& rows) {
           return at::cat({rows.narrow(0, 21 + done, count), rows.narrow(0, 61 + done, count)});
         });
    done += count;
  }

  cache.release();
  CHECK_FALSE(cache.holds_memory());
  pass({{.rows = 21, .own = prompt}}, [](const at::Tensor& rows) { return rows.narrow(0, 0, 21); });
  CHECK(cache.holds_memory());
}

/// The most keys that one gather from a KV cache takes during `work`.
template <class Work>
Index largest_gather(const Work& work) {
  static Index largest = 0;  // A callback cannot capture.
  largest = 0;
  const auto note = [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
    if (std::string_view(call.name()) == "aten::index_select" && call.inputs()[0].toTensor().dim() == 4) {
      largest = std::max(largest, call.inputs()[2].toTensor().numel());
    }
    return nullptr;
  };
  const at::CallbackHandle callback = at::addThreadLocalCallback(at::RecordFunctionCallback(note).needsInputs(true));
  work();
  at::removeCallback(callback);
  return largest;
}

TEST_CASE("A KV gather's budget counts the copies for each query head, except with flash attention") {
  const auto [type, keys] = GENERATE(std::pair(at::kBFloat16, 128), std::pair(at::kFloat, 16));
  const HeadShape shape{6, 2, 16};
  const Index bytes_for_128_in_bf16 = shape.kv_heads * shape.head_dim * 2 * 2 * 128;  // Keys and values.
  const Index sequences = 12;
  std::vector<Page> pages(sequences);
  std::iota(pages.begin(), pages.end(), 0);
  std::vector<CachedSegment> segments;
  segments.reserve(sequences);
  for (Index index = 0; index < sequences; ++index) {
    segments.push_back(
        {.first_row = index * 16, .rows = 16, .own = {.pages = std::span(pages).subspan(index, 1), .tokens = 16}});
  }
  const AttentionInput input{.shape = shape, .qkv = random_tensor({sequences * 16, shape.qkv_width()}, 1).to(type)};
  reference::GatheringCache cache({{shape}}, sequences, input.qkv.options(), reference::ragged_attention,
                                  bytes_for_128_in_bf16);
  cache.prepare(segments);
  CHECK(largest_gather([&] { cache.attend(0, input); }) == keys);
}

TEMPLATE_TEST_CASE("A batch of mixed draws gives the CPU's tokens", "", OnCpu, OnHost, OnCuda) {
  const at::TensorOptions options = each_type<TestType>();
  // Distinct in bf16, since a tie at the edge of top-k may fall either way.
  const at::Tensor logits = random_tensor({9, 333}, 1).argsort().sub(166).div(16).to(at::kFloat);
  logits[7][5] = std::numeric_limits<float>::quiet_NaN();
  logits[8][5] = std::numeric_limits<float>::infinity();
  std::vector<SamplingSettings> settings{
      {}, {.temperature = 0}, {.temperature = 3}, {.temperature = 5, .top_k = 40}, {.top_k = 7, .top_p = 0.6}};
  if (GENERATE(false, true)) settings.push_back({.temperature = 2, .top_p = 0.9});
  std::vector<TokenDraw> draws;
  draws.reserve(80);
  for (std::uint64_t index = 0; index < 80; ++index) {
    draws.push_back({.row = static_cast<Index>(random_bits({index}) % 9),
                     .settings = &settings[index % settings.size()],
                     .uniform = random_uniform({index, 1})});
  }

  std::vector<DrawnToken> expected = draw_tokens(logits, draws);
  const testing::UseForm<TestType> form;
  const std::vector<DrawnToken> actual = draw_tokens(logits.to(options), draws);
  for (std::size_t index = 0; index < draws.size(); ++index) {
    CAPTURE(options, index);
    REQUIRE(std::isnan(actual[index].logprob) == (draws[index].row >= 7));
    if (draws[index].row >= 7) continue;
    std::ranges::sort(expected[index].kept);
    REQUIRE(actual[index].token == expected[index].token);
    REQUIRE(actual[index].kept == expected[index].kept);
    REQUIRE(std::abs(actual[index].logprob - expected[index].logprob) < 1e-5);
  }
}

TEMPLATE_TEST_CASE("The fused sampler breaks ties by id, as a CPU does", "", OnHost, OnCuda) {
  const at::TensorOptions options = each_type<TestType>();
  const at::Tensor logits = at::zeros({1, 700});  // Id 7 is the likeliest, and all others tie.
  logits[0][7] = 1;
  const SamplingSettings top_k{.top_k = 40};
  const SamplingSettings top_p{.top_k = 40, .top_p = 0.5};
  const testing::UseForm<TestType> form;
  const std::vector<DrawnToken> drawn =
      draw_tokens(logits.to(options),
                  std::vector<TokenDraw>{{.settings = &top_k, .uniform = 0.999}, {.settings = &top_p, .uniform = 0}});
  std::vector<Token> first(40);
  std::iota(first.begin(), first.end(), 0);
  CHECK(drawn[0].kept == first);
  CHECK(drawn[0].token == 39);
  // Half of e + 39 is reached by id 7 and 19 others.
  CHECK(drawn[1].kept == std::vector(first.begin(), first.begin() + 20));
  CHECK(drawn[1].token == 7);
  CHECK(std::abs(drawn[1].logprob - (1 - std::log(std::exp(1.0) + 19))) < 1e-5);
}

TEMPLATE_TEST_CASE("QK-norm takes more than 65,536 heads at once", "", OnCuda) {
  const at::TensorOptions options = each_type<TestType>();
  const HeadShape shape{16, 8, 128};
  const at::Tensor qkv = exact_in_bf16(random_tensor({4200, shape.qkv_width()}, 1));
  std::vector<Segment> segments;
  for (Index row = 0; row < qkv.size(0); row += 50) segments.push_back({.first_row = row, .rows = 50});
  const auto run = [&](const at::TensorOptions& where) {
    const LinearWeights gain{.weight = at::ones({shape.head_dim}, at::device(where.device()))};
    return packed_attention({.shape = shape, .qkv = qkv.to(where), .norm = HeadNorm{&gain, &gain, {.eps = 1e-6}}},
                            segments);
  };
  check_rows_match(run(options), run(qkv.options()), options.dtype().toScalarType());
}

TEST_CASE("Attention in slices of sequences equals attention over them all") {
  RaggedBatch batch;
  for (const Index queries : {3, 1, 4, 1, 5}) batch.add(queries, queries + 2);
  batch.send_to(at::kCPU);
  const SplitHeads heads{random_tensor({14, 2, 8}, 1), random_tensor({24, 1, 8}, 2), random_tensor({24, 1, 8}, 3)};
  CHECK(attend_in_slices(reference::ragged_attention, 2, heads, batch, 0)
            .equal(reference::ragged_attention(heads, batch, 0)));
  CHECK(batch.slice(2, 2).keys().on_device.equal(to_tensor(std::vector<std::int32_t>{0, 6, 9}, at::kCPU)));
}

TEST_CASE("A backward pass on another thread heeds the interruption of the thread that recorded it") {
  std::stop_source stop;
  const at::Tensor input = random_tensor({2}, 1).requires_grad_();
  at::Tensor output;
  {
    const InterruptScope interruptible(stop.get_token());
    output = with_backward({input}, {input.detach().clone()}, [](const Tensors& d) { return d; })[0];
  }
  stop.request_stop();
  auto elsewhere = std::async(std::launch::async, [&] { run_backward({output}, {at::zeros_like(output)}); });
  CHECK_THROWS_AS(elsewhere.get(), Interrupted);
}

TEMPLATE_TEST_CASE("Fused AdamW matches the CPU's, and leaves the old weights alone", "", OnCpu, OnCuda) {
  const at::Device device = tensor_options(testing::placement_or_skip<TestType>(ComputeType::fp32)).device();
  const at::Device moments_device = GENERATE(false, true) ? at::Device(at::kCPU) : device;
  const auto train = [](at::Device where, at::Device moments_where) {
    std::vector<AdamState> states;
    for (const Index rows : {3, 0, 700}) {
      const at::Tensor start = random_tensor({rows, 37}, rows);
      states.push_back({.parameter = start.to(where).requires_grad_(),
                        .first = at::zeros_like(start).to(moments_where),
                        .second = at::zeros_like(start).to(moments_where)});
    }
    const at::Tensor shared = states[2].parameter.detach();
    double squares = 0;
    for (int step = 1; step <= 3; ++step) {
      for (const AdamState& state : states) {
        state.parameter.mutable_grad() = random_tensor(state.parameter.sizes(), step).to(where);
      }
      squares += sum_of_squared_gradients(states);
      adamw_update(states, {.lr = 0.1, .beta1 = 0.8, .beta2 = 0.95, .eps = 1e-3, .weight_decay = 0.3}, step, 0.25);
    }
    CHECK(shared.cpu().equal(random_tensor({700, 37}, 700)));
    return std::pair(states, squares);
  };

  const auto [expected, expected_squares] = train(at::kCPU, at::kCPU);
  const UseKernels plain("plain");
  const auto [actual, squares] = train(device, moments_device);
  CHECK(std::abs(squares / expected_squares - 1) < 1e-6);
  for (const std::size_t index : {0, 2}) {
    testing::check_near(actual[index].parameter.cpu(), expected[index].parameter);
    testing::check_near(actual[index].second.cpu(), expected[index].second);
    CHECK(actual[index].first.device() == moments_device);
  }
}

}  // namespace
}  // namespace troupe
