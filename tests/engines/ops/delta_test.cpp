#include "engines/ops/delta.h"

#include <ATen/ops/cat.h>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include "tests/engines/ops/kernel_check.h"

namespace troupe::testing {
namespace {

/// The second has whole strips of columns for every instruction set, and the third no convolution to speak of.
DeltaShape each_delta_shape() {
  return GENERATE(DeltaShape{2, 4, 10, 21, 4}, DeltaShape{1, 1, 32, 80, 3}, DeltaShape{3, 3, 5, 3, 1});
}

/// The projection with its gates, and the parameters. Some heads remember for hundreds of tokens, and some for none.
Tensors delta_operands(const DeltaShape& shape, Index rows) {
  return {random_tensor({rows, shape.qkv_width() + 2 * shape.value_heads}, 1),
          random_tensor({shape.qkv_width() * shape.conv_taps}, 2).mul(0.5),
          random_tensor({shape.value_heads}, 3).mul(2).sub(2), random_tensor({shape.value_heads}, 4)};
}

DeltaInput delta_input(const DeltaShape& shape, const Tensors& operands, Index first_row, Index rows) {
  const Tensors parts =
      operands[0].narrow(0, first_row, rows).split_with_sizes({shape.qkv_width(), 2 * shape.value_heads}, 1);
  return {shape, parts[0], parts[1], operands[1], operands[2], operands[3]};
}

PackedDelta delta_over(const std::vector<Segment>& segments, const DeltaShape& shape) {
  return {segments, shape.conv_taps, at::dtype(at::kFloat)};
}

TEST_CASE("The gated delta net matches its reference, over prompts that responses share") {
  const DeltaShape shape = each_delta_shape();
  const std::vector<Segment> segments{{0, 2}, {2, 1, 0, 2}, {3, 70, 0, 2}, {73, 33}, {106, 5, 73, 33}, {111, 9}};
  check_against_reference(delta_operands(shape, 120), [&](const Tensors& operands) {
    return Tensors{delta_over(segments, shape)(delta_input(shape, operands, 0, 120)).values};
  });
}

TEST_CASE("A gated delta net that goes on from a state gives what one pass does, and so does its gradient") {
  const UseKernels use(GENERATE(from_range(supported_kernels())));
  const DeltaShape shape = each_delta_shape();
  const Index shared = GENERATE(1, 40);
  const Segment first{shared + 1, 7, 0, shared + 1};
  const Segment second{shared + 8, 35, 0, shared + 1};
  const Tensors operands = delta_operands(shape, shared + 43);
  const Tensors whole = outputs_and_gradients(operands, [&](const Tensors& given) {
    return Tensors{
        delta_over({{0, shared + 1}, first, second}, shape)(delta_input(shape, given, 0, shared + 43)).values};
  });
  const Tensors cut = outputs_and_gradients(operands, [&](const Tensors& given) {
    const DeltaOutput prefix = delta_over({{0, shared}}, shape)(delta_input(shape, given, 0, shared));
    const PackedDelta rest = delta_over({{shared, 1, 0, shared}, first, second}, shape);
    return Tensors{at::cat({prefix.values, rest(delta_input(shape, given, shared, 43), prefix.state).values})};
  });
  for (std::size_t index = 0; index < whole.size(); ++index) check_near(cut[index], whole[index]);
}

TEST_CASE("The state cache gives the packed result however a sequence is cut") {
  const std::string kernels = GENERATE(from_range(supported_kernels()));
  const UseKernels use(kernels);
  const DeltaShape shape = each_delta_shape();
  constexpr Index prompt = 37;
  constexpr Index rows = 110;
  const Tensors operands = delta_operands(shape, rows);
  const at::Tensor expected = delta_over({{0, rows}}, shape)(delta_input(shape, operands, 0, rows)).values;

  const Index step = GENERATE(1, 5, 110);
  StateCache cache({DeltaShape{}, shape}, 2, at::dtype(at::kFloat));
  Tensors outputs;
  for (Index first = 0; first < rows; first += step) {
    const Index end = std::min(rows, first + step);
    const PageRun prefix{.tokens = std::min(end, prompt), .state = 1};
    std::vector<CachedSegment> segments;
    if (first < prompt) segments.push_back({.rows = prefix.tokens - first, .own = prefix});
    if (const Index from = std::max(first, prompt); from < end) {
      segments.push_back({from - first, end - from, prefix, {.tokens = end - prompt, .state = 0}});
    }
    cache.prepare(segments);
    outputs.push_back(cache.advance(1, delta_input(shape, operands, first, end - first)));
  }
  check_near(at::cat(outputs), expected);
  if (kernels != "plain") CHECK(at::cat(outputs).equal(expected));
}

}  // namespace
}  // namespace troupe::testing
