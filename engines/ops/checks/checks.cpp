#include "engines/ops/checks/checks.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <mutex>
#include <ranges>

#include "engines/ops/checks/trials.h"
#include "engines/ops/common/tensors.h"
#include "engines/ops/compute_scope.h"
#include "engines/ops/tensor_options.h"
#include "engines/support/error.h"
#include "engines/support/interrupt.h"
#include "engines/support/stopwatch.h"
#include "engines/support/trim.h"

namespace troupe {
namespace {

using checks::Check;
using checks::Shape;
using checks::Side;

/// Between them they reach every instance of every kernel: rows that allow wide loads and rows that do not, each head
/// size of paged attention in both tiles, and keys that are cut into pieces.
// clang-format off
const std::array<Shape, 4> quick_shapes{{
    {.rows = 19, .outputs = 5, .hidden = 37, .intermediate = 51, .vocabulary = 333, .heads = {3, 1, 20},
     .rotated_dims = 12, .groups = 2, .prompt = 5, .response = 4, .interleaved = true, .qk_norm = true,
     .zero_centered = true, .activation = Activation::geglu_tanh},
    {.rows = 41, .outputs = 5, .hidden = 1160, .intermediate = 72, .vocabulary = 5000, .heads = {6, 1, 128},
     .rotated_dims = 128, .groups = 2, .prompt = 21, .response = 18, .qk_norm = true},
    {.rows = 9, .outputs = 3, .hidden = 64, .intermediate = 8, .vocabulary = 64, .heads = {4, 1, 64},
     .groups = 1, .prompt = 270, .response = 3, .activation = Activation::gelu_tanh},
    {.rows = 50, .outputs = 3, .hidden = 8, .intermediate = 16, .vocabulary = 40, .heads = {6, 2, 256, 0.05},
     .rotated_dims = 64, .groups = 1, .prompt = 33, .response = 12, .window = 15}}};

const Shape real_shape{.rows = 40, .outputs = 5, .hidden = 1536, .intermediate = 8960, .vocabulary = 151'936,
                       .heads = {12, 2, 128}, .rotated_dims = 128, .groups = 2, .prompt = 290, .response = 20};
// clang-format on

/// A GPU is timed on a micro-batch and a decode step of the benchmark, and a CPU on a small share of those.
Shape timed_shape(Placement placement) {
  const bool on_gpu = placement.device == DeviceKind::cuda;
  Shape shape = real_shape;
  shape.rows = on_gpu ? 8192 : 512;
  shape.outputs = on_gpu ? 256 : 32;
  shape.groups = on_gpu ? 32 : 2;
  shape.prompt = 256;
  shape.response = on_gpu ? 768 : 128;
  return shape;
}

/// The largest error of a row, beside that row's size and the mean size. NaN if any is. A vector is one row.
double row_error(const at::Tensor& actual, const at::Tensor& expected) {
  const auto rows = [&](const at::Tensor& tensor) {
    return tensor.detach().cpu().to(at::kDouble).reshape({expected.dim() > 1 ? expected.size(0) : 1, -1});
  };
  const at::Tensor sizes = rows(expected).norm(2, 1);
  return rows(actual).sub(rows(expected)).norm(2, 1).div(sizes.add(sizes.mean()).add(1e-30)).max().item<double>();
}

void compare(const Check& check, const Side& side, const Shape& shape, CheckResult& result) {
  const Side reference{.options = at::device(at::kCPU).dtype(at::kFloat), .is_reference = true};
  const Tensors expected = check.prepare(reference, shape).run();
  const checks::Trial trial = check.prepare(side, shape);
  const Tensors actual = trial.run();
  for (std::size_t index = 0; index < expected.size(); ++index) {
    const bool rounded = side.options.dtype() == at::kBFloat16 && index >= trial.precise_results;
    const double error = row_error(actual.at(index), expected[index]) / (rounded ? 3e-2 : 1e-4);
    if (!(error <= result.error)) result.error = error;
    if (!(error <= 1))
      throw std::runtime_error(fmt::format("it disagrees with its reference, by {:.3g} times the tolerance", error));
  }
}

void measure(const Check& check, const Side& side, const Shape& shape, CheckResult& result) {
  constexpr double least_seconds = 0.2;
  const checks::Trial trial = check.prepare(side, shape);
  const auto seconds_for = [&](int calls) {
    const Stopwatch watch;
    for (int call = 0; call < calls; ++call) trial.run();
    finish_queued_work(side.options.device());
    return watch.seconds();
  };
  seconds_for(1);
  const int calls = static_cast<int>(std::min(least_seconds / seconds_for(1), 100.0)) + 1;
  result.seconds = seconds_for(calls) / calls;
  result.bytes = trial.bytes;
  result.flops = trial.flops;
}

CheckResult run_check(const Check& check, Placement placement, CheckDepth depth) {
  const Side side{.options = tensor_options(placement)};
  CheckResult result{.operation = check.name};
  try {
    if (depth != CheckDepth::real) {
      for (const Shape& shape : quick_shapes) compare(check, side, shape, result);
    }
    if (depth != CheckDepth::quick) compare(check, side, real_shape, result);
    if (depth == CheckDepth::timed) measure(check, side, timed_shape(placement), result);
  } catch (const c10::Error& error) {
    result.failure = error.what_without_backtrace();
  } catch (const std::exception& error) {
    result.failure = error.what();
  }
  return result;
}

/// The operations that TROUPE_UNFUSED names. A fault that ends the CUDA context cannot be caught by a check.
cuda::FusedSet switched_off() {
  const char* const variable = std::getenv("TROUPE_UNFUSED");
  cuda::FusedSet off;
  for (const auto& word : std::string_view(variable == nullptr ? "" : variable) | std::views::split(',')) {
    const std::string_view name = trimmed(std::string_view(word.begin(), word.end()));
    const std::span<const Check> all = checks::all_checks();
    const auto found = std::ranges::find(all, name, &Check::name);
    if (found == all.end()) {
      throw InputError(fmt::format("TROUPE_UNFUSED: there is no '{}'; choose from: {}", name,
                                   fmt::join(all | std::views::transform(&Check::name), ", ")));
    }
    off.set(static_cast<std::size_t>(found->operation));
  }
  return off;
}

}  // namespace

std::vector<CheckResult> check_operations(Placement placement, CheckDepth depth) {
  const ComputeScope scope(placement, StreamRole::policy);
  const InterruptScope uninterrupted({});  // An interruption would count as the operation's failure.
  const at::TensorOptions options = tensor_options(placement);
  const cuda::Backend* const backend = cuda::backend_of(options.device());
  std::vector<CheckResult> results;
  cuda::FusedSet passed;
  cuda::FusedSet refused = switched_off();
  for (const Check& check : checks::all_checks()) {
    if (backend != nullptr ? !backend->offers(check.operation, options.dtype().toScalarType()) : check.for_gpus)
      continue;
    const cuda::FusedSet own = cuda::FusedSet().set(static_cast<std::size_t>(check.operation));
    if (backend != nullptr && (refused & own).any()) continue;
    if (backend != nullptr) cuda::allow(options, passed | own);
    results.push_back(run_check(check, placement, depth));
    (results.back().failure.empty() ? passed : refused) |= own;
    passed &= ~refused;
  }
  if (backend != nullptr) cuda::allow(options, passed);
  return results;
}

void check_fused_operations(Placement placement) {
  static std::mutex mutex;
  const at::TensorOptions options = tensor_options(placement);
  if (cuda::backend_of(options.device()) == nullptr) return;
  const std::scoped_lock lock(mutex);
  if (cuda::allowed(options)) return;
  const Stopwatch watch;
  const std::vector<CheckResult> results = check_operations(placement, CheckDepth::quick);
  for (const CheckResult& result : results) {
    if (result.failure.empty()) continue;
    spdlog::warn("GPU {}: the fused {} is not used, so the run is slower: {}", placement.index, result.operation,
                 result.failure);
  }
  spdlog::info("GPU {}: {} of {} fused operations agree with their reference, checked in {:.1f} s", placement.index,
               std::ranges::count(results, "", &CheckResult::failure), results.size(), watch.seconds());
}

}  // namespace troupe
