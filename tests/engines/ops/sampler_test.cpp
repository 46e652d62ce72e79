
#include <catch2/generators/catch_generators_range.hpp>

#include <cmath>
#include <limits>
#include <set>

#include "engines/ops/common/tensors.h"
#include "engines/ops/logits.h"
#include "tests/engines/ops/kernel_check.h"

namespace troupe {
namespace {

DrawnToken draw_one(const at::Tensor& logits, const SamplingSettings& settings, double uniform) {
  const TokenDraw draw{.settings = &settings, .uniform = uniform};
  return draw_tokens(logits.view({1, -1}), {&draw, 1}).front();
}

std::set<Token> kept_by(const DrawnToken& drawn) {
  return {drawn.kept.begin(), drawn.kept.end()};
}

at::Tensor logits_of(const std::vector<float>& probabilities) {
  return to_tensor(probabilities, at::kCPU).log();
}

TEST_CASE("A draw's likeliest ids are those of the distribution that it was drawn from") {
  const testing::UseKernels use(GENERATE(from_range(supported_kernels())));
  const Index vocabulary = GENERATE(5, 129, 1301);
  const at::Tensor logits = testing::random_tensor({2, vocabulary}, 1).mul(2);
  const SamplingSettings whole{.temperature = 0.7};
  const SamplingSettings truncated{.temperature = 1.5, .top_k = 3};
  const std::vector<TokenDraw> draws{{.row = 1, .settings = &whole, .uniform = 0.9, .likeliest = 8},
                                     {.row = 0, .settings = &truncated, .uniform = 0.4, .likeliest = 4},
                                     {.row = 0, .settings = &whole}};
  const std::vector<DrawnToken> drawn = draw_with_likeliest(logits, draws);
  CHECK(drawn[2].likeliest.empty());
  for (std::size_t index = 0; index < 2; ++index) {
    const SamplingSettings& settings = *draws[index].settings;
    const auto [ranked, ids] = logits[draws[index].row].topk(settings.top_k > 0 ? settings.top_k : vocabulary);
    const at::Tensor expected = ranked.div(settings.temperature).log_softmax(0);
    const Likeliest& actual = drawn[index].likeliest;
    REQUIRE(std::ssize(actual.ids) == draws[index].likeliest);
    for (Index rank = 0; rank < actual.width; ++rank) {
      if (rank >= expected.numel()) {
        CHECK(actual.logprobs[rank] == Likeliest::vacant);
        continue;
      }
      CHECK(actual.ids[rank] == ids[rank].item<Token>());
      CHECK(std::abs(actual.logprobs[rank] - floats(expected)[rank]) < 1e-5);
    }
  }
}

TEST_CASE("Evenly spread draws follow the distribution at its temperature") {
  const testing::UseKernels use(GENERATE(from_range(supported_kernels())));
  constexpr int draw_count = 2000;
  const at::Tensor logits = testing::random_tensor({1301}, 1).mul(2);
  const at::Tensor expected = logits.div(0.7).log_softmax(0);
  std::vector<float> shares(1301);
  for (int draw = 0; draw < draw_count; ++draw) {
    const DrawnToken drawn = draw_one(logits, {.temperature = 0.7}, (draw + 0.5) / draw_count);
    REQUIRE(std::abs(drawn.logprob - floats(expected)[drawn.token]) < 1e-5);
    shares[drawn.token] += 1.0F / draw_count;
  }
  CHECK(to_tensor(shares, at::kCPU).sub(expected.exp()).abs().max().item<double>() < 1.1 / draw_count);
}

TEST_CASE("Sampling's edge cases") {
  const testing::UseKernels use(GENERATE(from_range(supported_kernels())));
  const at::Tensor logits = logits_of({0.0F, 0.1F, 0.4F, 0.2F, 0.3F, 0.0F});

  SECTION("an impossible token is never drawn") {
    CHECK(draw_one(logits, {}, 0.0).token == 1);
    CHECK(draw_one(logits, {}, std::nextafter(1.0, 0.0)).token == 4);
  }
  SECTION("greedy reports the probability at temperature 1") {
    const DrawnToken drawn = draw_one(logits, {.temperature = 0, .top_k = 2}, 0.99);
    CHECK(drawn.token == 2);
    CHECK(std::abs(drawn.logprob - std::log(0.4F)) < 1e-6);
  }
  SECTION("top-p applies to what top-k leaves, and the rest is renormalised") {
    CHECK(kept_by(draw_one(logits, {.top_p = 0.75}, 0.5)) == std::set<Token>{2, 3, 4});
    const DrawnToken drawn = draw_one(logits, {.top_k = 3, .top_p = 0.75}, 0.99);
    CHECK(kept_by(drawn) == std::set<Token>{2, 4});
    CHECK(drawn.token == 4);
    CHECK(std::abs(drawn.logprob - std::log(0.3F / 0.7F)) < 1e-6);
  }
  SECTION("logits that are not finite give NaN") {
    floats(logits)[3] = GENERATE(std::numeric_limits<float>::quiet_NaN(), std::numeric_limits<float>::infinity());
    CHECK(std::isnan(draw_one(logits, {}, 0.5).logprob));
    CHECK(std::isnan(draw_one(logits, {.temperature = 0}, 0.5).logprob));
    CHECK(std::isnan(draw_one(logits, {.top_k = 2}, 0.5).logprob));
  }
}

}  // namespace
}  // namespace troupe
