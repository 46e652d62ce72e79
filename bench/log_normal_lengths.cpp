// The troupe program with one more inference engine, `log_normal`, whose responses have long-tailed lengths. A length
// follows from the draw's seed, so runs that differ only in staleness sample and train equally many tokens.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "apps/cli/program.h"
#include "engines/inference/inference_engine.h"
#include "engines/support/random.h"

namespace troupe {
namespace {

constexpr double median_length = 64.0;
constexpr double sigma = 0.9;

/// The Box-Muller transform.
double standard_normal(std::uint64_t seed) {
  constexpr std::uint64_t stream = ~std::uint64_t{0};  // Distinct from the streams that draw the tokens.
  const double radius = std::sqrt(-2.0 * std::log1p(-random_uniform({seed, stream, 0})));
  return radius * std::cos(2.0 * std::numbers::pi * random_uniform({seed, stream, 1}));
}

class LogNormalLengths final : public InferenceEngine {
 public:
  explicit LogNormalLengths(const InferenceEngineSettings& settings)
      : paged_(inference_engines().make("paged", settings)) {}

  void submit(SampleRequest request, const std::optional<WeightSnapshot>& pinned) override {
    for (Draw& draw : request.draws) {
      const double length = std::round(median_length * std::exp(sigma * standard_normal(draw.seed)));
      draw.max_new_tokens = std::clamp(static_cast<std::int32_t>(length), 1, draw.max_new_tokens);
    }
    paged_->submit(std::move(request), pinned);
  }

  void install(const WeightSnapshot& weights) override { paged_->install(weights); }
  void cancel(std::uint64_t id) override { paged_->cancel(id); }
  [[nodiscard]] bool has_work() const override { return paged_->has_work(); }
  InferenceProgress step() override { return paged_->step(); }

 private:
  std::shared_ptr<InferenceEngine> paged_;
};

}  // namespace
}  // namespace troupe

int main(int argc, char** argv) {
  troupe::inference_engines().add("log_normal", [](const troupe::InferenceEngineSettings& settings) {
    return std::make_shared<troupe::LogNormalLengths>(settings);
  });
  return troupe::main(argc, argv);
}
