#include "engines/model/rope.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/pow.h>
#include <ATen/ops/where.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "engines/model/config_reader.h"
#include "engines/ops/common/tensors.h"

// Frequencies are rounded as in transformers: at long positions, one unit in their last place shows in the logits.
namespace troupe {
namespace {

constexpr double two_pi = 2 * std::numbers::pi;
constexpr double max_context = 1 << 24;  // Beyond it, fp32 cannot tell positions apart.

struct Section {
  const ConfigReader& config;
  std::string prefix;

  [[nodiscard]] bool has(const std::string& name) const { return config.has(prefix + name); }
  [[nodiscard]] std::string here_or_top(const std::string& name) const { return has(name) ? prefix + name : name; }
  [[nodiscard]] double number(const std::string& name, std::optional<double> fallback = std::nullopt) const {
    return config.positive(prefix + name, fallback);
  }

  [[nodiscard]] double original_context(Index context) const {
    const std::string name = "original_max_position_embeddings";
    return static_cast<double>(config.size(config.has(name) ? name : prefix + name, context));
  }
};

Index rotary_dimensions(const Section& section, Index head_dim, std::optional<double> default_factor) {
  const std::string key = section.here_or_top("partial_rotary_factor");
  if (!default_factor) section.config.allow_only(key, {1});
  const double factor = section.config.positive(key, default_factor.value_or(1));
  const auto rotated_dims = static_cast<Index>(static_cast<double>(head_dim) * std::min(factor, 1.0));
  if (factor > 1 || rotated_dims == 0 || rotated_dims % 2 != 0) {
    section.config.refuse(key, "must leave an even number of a head's dimensions to rotate");
  }
  return rotated_dims;
}

/// Llama 3's scaling: lowers the frequencies whose wavelengths are long beside the original context, keeps those with
/// short ones, and interpolates between the two.
at::Tensor llama3(const Section& section, const at::Tensor& frequencies, Index context) {
  const double factor = section.number("factor");
  const double low = section.number("low_freq_factor");
  const double high = section.number("high_freq_factor");
  if (high < low) section.config.refuse(section.prefix + "high_freq_factor", "must be at least low_freq_factor");
  const double original = section.original_context(context);
  const at::Tensor wavelengths = frequencies.reciprocal().mul(two_pi);
  const at::Tensor kept = wavelengths.reciprocal().mul(original).sub(low).div(high - low);
  const at::Tensor blended = kept.neg().add(1).mul(frequencies).div(factor).add(kept.mul(frequencies));
  return at::where(wavelengths.gt(original / low), frequencies.div(factor),
                   at::where(wavelengths.lt(original / high), frequencies, blended));
}

double yarn_magnitude(const Section& section, double factor) {
  const auto magnitude = [factor](double weight) { return factor <= 1 ? 1 : 0.1 * weight * std::log(factor) + 1; };
  if (section.has("attention_factor")) return section.number("attention_factor");
  if (!section.has("mscale") || !section.has("mscale_all_dim")) return magnitude(1);
  return magnitude(section.number("mscale")) / magnitude(section.number("mscale_all_dim"));
}

/// YaRN: as Llama 3's scaling, but it interpolates linearly in the dimension, and also sharpens attention.
at::Tensor yarn(const Section& section, const at::Tensor& periods, Index context, Rope& rope) {
  const double original = section.original_context(context);
  const double factor = section.number("factor", static_cast<double>(context) / original);
  rope.magnitude = static_cast<float>(yarn_magnitude(section, factor));
  rope.stretched_context = static_cast<Index>(std::min(original * factor, max_context));

  const auto pairs = static_cast<double>(periods.numel());
  const auto pair_that_rotates = [&](double times) {
    return pairs * std::log(original / (times * two_pi)) / std::log(rope.theta);
  };
  double low = pair_that_rotates(section.number("beta_fast", 32));
  double high = pair_that_rotates(section.number("beta_slow", 1));
  const bool truncate = section.config.flag(section.prefix + "truncate", true);
  low = std::max(truncate ? std::floor(low) : low, 0.0);
  high = std::min(truncate ? std::ceil(high) : high, 2 * pairs - 1);
  const at::Tensor kept =
      at::arange(pairs, periods.options()).sub(low).div(high == low ? 0.001 : high - low).clamp(0, 1).neg().add(1);
  return periods.mul(factor).reciprocal().mul(kept.neg().add(1)).add(periods.reciprocal().mul(kept));
}

/// LongRoPE within its original context: a factor for each frequency.
at::Tensor short_longrope(const Section& section, const at::Tensor& periods, Index context, Index original,
                          Rope& rope) {
  std::vector<float> factors;
  while (std::ssize(factors) < periods.numel()) {
    factors.push_back(static_cast<float>(section.number("short_factor/" + std::to_string(factors.size()))));
  }
  section.config.forbid(section.prefix + "short_factor/" + std::to_string(factors.size()));
  const double stretch = section.number("factor", static_cast<double>(context) / static_cast<double>(original));
  rope.magnitude = static_cast<float>(
      section.number("attention_factor", stretch <= 1 ? 1 : std::sqrt(1 + std::log(stretch) / std::log(original))));
  return periods.mul(to_tensor(factors, at::kCPU)).reciprocal();
}

}  // namespace

RopeKeys single_rope_keys(const ConfigReader& config, double default_theta) {
  return {.section = config.has("rope_scaling") ? "rope_scaling/" : "rope_parameters/", .default_theta = default_theta};
}

Rope read_rope(const ConfigReader& config, const RopeKeys& keys, Index head_dim, Index context,
               std::optional<double> partial_rotary_factor) {
  const Section section{.config = config, .prefix = keys.section};
  for (const char* layer_type : {"full_attention", "sliding_attention"}) {
    config.forbid(section.prefix + layer_type);
  }
  const std::string type_key = section.prefix + (section.has("rope_type") ? "rope_type" : "type");
  if (keys.short_context == 0) config.allow_only(type_key, {"default", "linear", "llama3", "yarn"});
  const std::string type = keys.short_context > 0 ? "longrope" : config.text(type_key, "default");

  Rope rope{.theta = config.positive(section.has("rope_theta") ? keys.section + "rope_theta" : keys.theta,
                                     keys.default_theta)};
  const Index rotated_dims = rotary_dimensions(section, head_dim, partial_rotary_factor);
  const at::Tensor periods =
      at::pow(rope.theta, at::arange(0, rotated_dims, 2, at::device(at::kCPU).dtype(at::kFloat)).div(rotated_dims));
  at::Tensor frequencies = periods.reciprocal();
  if (type == "default") config.allow_only(section.prefix + "factor", {1});
  if (type == "linear") frequencies = frequencies.div(section.number("factor"));
  if (type == "llama3") frequencies = llama3(section, frequencies, context);
  if (type == "longrope") frequencies = short_longrope(section, periods, context, keys.short_context, rope);
  if (type == "yarn") frequencies = yarn(section, periods, context, rope);
  rope.frequencies.assign(floats(frequencies), floats(frequencies) + frequencies.numel());
  return rope;
}

}  // namespace troupe
