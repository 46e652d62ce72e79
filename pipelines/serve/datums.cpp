#include "pipelines/serve/datums.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "engines/algorithms/cross_entropy.h"
#include "engines/support/error.h"

namespace troupe {
namespace {

const std::vector<float>* tensor_in(const Datum& datum, const char* name) {
  const auto found = datum.tensors.find(name);
  return found == datum.tensors.end() ? nullptr : &found->second;
}

std::vector<float> given_weights(const Datum& datum) {
  const std::vector<float>* const given = tensor_in(datum, loss_input::weights);
  return given != nullptr ? *given : std::vector<float>(datum.tensors.at(loss_input::targets).size(), 1.0F);
}

void check_finite_where_weighted(const Datum& datum, const std::vector<float>& weights) {
  for (const auto& [name, values] : datum.tensors) {
    for (std::size_t at = 0; at < weights.size(); ++at) {
      if (weights[at] != 0 && !std::isfinite(values[at]))
        throw InputError(fmt::format("{}[{}] is not finite", name, at));
    }
  }
}

void mask_by(std::vector<float>& weights, const std::vector<float>& mask) {
  for (std::size_t at = 0; at < weights.size(); ++at) {
    if (mask[at] == 0) weights[at] = 0;
  }
}

/// A mask must not drop a token that would have a gradient.
void check_covers_advantages(const Datum& datum, const std::vector<float>& mask, const char* problem) {
  const std::vector<float> weights = given_weights(datum);
  const std::vector<float>& advantages = datum.tensors.at(loss_input::advantages);
  for (std::size_t at = 0; at < mask.size(); ++at) {
    if (mask[at] == 0 && weights[at] != 0 && advantages[at] != 0) {
      throw InputError(fmt::format("advantages[{}] is not 0, and {}", at, problem));
    }
  }
}

void check_provenance(const Datum& datum) {
  const auto rows = static_cast<std::int64_t>(datum.rows());
  std::int64_t covered = 0;
  for (const ProvenanceSpan& span : datum.provenance) covered += span.length;
  if (datum.provenance.empty() || covered == rows) return;
  throw InputError(fmt::format("the provenance spans cover {} tokens, and target_tokens has {}", covered, rows));
}

/// Gives `candidates` the recorded ids of a span that starts at the row `first`.
void add_recorded(const ProvenanceSpan& span, const std::vector<float>& targets, std::int64_t first,
                  Candidates& candidates) {
  const std::vector<Token>& tokens = span.record->tokens;
  const auto is_same = [](float target, Token token) { return target == static_cast<float>(token); };
  if (span.offset + span.length > std::ssize(tokens) ||
      !std::ranges::equal(std::span(targets).subspan(first, span.length),
                          std::span(tokens).subspan(span.offset, span.length), is_same)) {
    throw InputError(fmt::format("target_tokens from {} on are not the tokens of the sequence {} from {} on", first,
                                 span.sequence, span.offset));
  }
  const Likeliest part = span.record->likeliest.slice(span.offset, span.length);
  std::ranges::copy(part.ids, candidates.ids.begin() + (first * recorded_ids));
  std::ranges::copy(part.logprobs, candidates.columns[column::sampler_candidates].begin() + (first * recorded_ids));
}

}  // namespace

std::int32_t Datum::width(const std::string& name) const {
  const auto found = widths.find(name);
  return found == widths.end() ? 0 : found->second;
}

std::size_t Datum::rows() const {
  return tensors.at(loss_input::targets).size() / std::max(width(), 1);
}

void check_vocabulary(const std::string& what, std::span<const Token> tokens, ModelLimits limits) {
  for (const Token token : tokens) {
    if (token >= 0 && token < limits.vocabulary) continue;
    throw InputError(
        fmt::format("{} holds the token {}, outside the vocabulary of {} ids", what, token, limits.vocabulary));
  }
}

void check_datum(const Datum& datum, const Pass& pass, const LossForm& form, ModelLimits limits) {
  if (datum.input.empty()) throw InputError("model_input has no tokens");
  if (std::ssize(datum.input) > limits.context) {
    throw InputError(
        fmt::format("model_input has {} tokens, and the model's context holds {}", datum.input.size(), limits.context));
  }
  check_vocabulary("model_input", datum.input, limits);
  if (!datum.tensors.contains(loss_input::targets)) throw InputError("loss_fn_inputs lacks target_tokens");
  const std::vector<float>& targets = datum.tensors.at(loss_input::targets);
  if (targets.empty() || datum.rows() > datum.input.size()) {
    throw InputError(fmt::format("target_tokens has {} entries, and model_input {} tokens; give one for each",
                                 datum.rows(), datum.input.size()));
  }
  if (datum.width() > 0 && form.settings.name != "cross_entropy") {
    throw InputError("target_tokens has two dimensions, and only cross_entropy takes several targets for a token");
  }
  for (const float id : targets) {
    if (id >= 0 && id < static_cast<float>(limits.vocabulary) && id == std::floor(id)) continue;
    throw InputError(fmt::format("target_tokens holds {}, outside the vocabulary of {} ids", id, limits.vocabulary));
  }
  for (const auto& [name, values] : datum.tensors) {
    form.check_reads(pass.loss, name);
    if (datum.width(name) != datum.width()) throw InputError(name + " and target_tokens must have the same shape");
    if (values.size() == targets.size()) continue;
    throw InputError(fmt::format("{} has {} entries, and target_tokens {}; give them the same length", name,
                                 values.size(), targets.size()));
  }
  for (const std::string& name : form.columns | std::views::keys) {
    if (pass.backward && !datum.tensors.contains(name)) throw InputError(pass.loss + " needs the input " + name);
  }
  check_provenance(datum);
}

LossTerms plain_terms(const Datum& datum, const LossForm& form) {
  std::vector<float> weights = given_weights(datum);
  const std::vector<float>* const advantages = tensor_in(datum, loss_input::advantages);
  if (const std::vector<float>* const in_ratio = tensor_in(datum, loss_input::ratio_mask)) {
    if (advantages != nullptr) check_covers_advantages(datum, *in_ratio, "sequence_ratio_mask leaves that token out");
    mask_by(weights, *in_ratio);
  } else if (advantages != nullptr && form.settings.name != "dro") {
    mask_by(weights, *advantages);
  }
  check_finite_where_weighted(datum, weights);
  if (form.settings.name != "value") return {.weights = std::move(weights)};
  if (std::ranges::min(weights) < 0) throw InputError("a critic's weights must not be negative");
  const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (float& weight : weights) weight = sum == 0 ? 0 : static_cast<float>(weight / sum);
  return {.weights = std::move(weights)};
}

LossTerms several_target_terms(const Datum& datum, std::int32_t width) {
  const std::vector<float> given = given_weights(datum);
  check_finite_where_weighted(datum, given);
  const std::vector<float>& targets = datum.tensors.at(loss_input::targets);
  const std::size_t own = std::max(datum.width(), 1);
  LossTerms terms{.weights = std::vector<float>(datum.rows()),
                  .candidates = {.width = width, .ids = std::vector<Token>(datum.rows() * width)}};
  std::vector<float>& weights = terms.candidates.columns[column::target_weights];
  weights.resize(terms.candidates.ids.size());
  for (std::size_t at = 0; at < targets.size(); ++at) {
    const std::size_t place = (at / own * width) + (at % own);
    terms.candidates.ids[place] = static_cast<Token>(targets[at]);
    weights[place] = given[at];
    if (given[at] != 0) terms.weights[at / own] = 1;
  }
  return terms;
}

LossTerms recorded_terms(const Datum& datum, const LossForm& form) {
  if (std::ranges::none_of(datum.provenance, &ProvenanceSpan::sampled)) {
    throw InputError("stable_reinforce needs a SampledProvenanceSpan among the targets; see Datum.with_provenance");
  }
  const std::size_t rows = datum.rows();
  LossTerms terms{.weights = given_weights(datum),
                  .candidates = {.width = recorded_ids, .ids = std::vector<Token>(rows * recorded_ids)}};
  terms.candidates.columns[column::sampler_candidates].assign(rows * recorded_ids, Likeliest::vacant);
  std::vector<float> sampled;
  std::vector<float> recorded;
  for (const ProvenanceSpan& span : datum.provenance) {
    if (span.record) add_recorded(span, datum.tensors.at(loss_input::targets), std::ssize(sampled), terms.candidates);
    sampled.insert(sampled.end(), span.length, span.sampled ? 1.0F : 0.0F);
    recorded.insert(recorded.end(), span.length, span.record ? 1.0F : 0.0F);
  }
  check_covers_advantages(datum, sampled, "no SampledProvenanceSpan covers that token");
  check_covers_advantages(datum, recorded,
                          "the server has no record of that token's sequence; sample with record_stability_info=True, "
                          "or if you did, raise serve.recorded_gb or serve.max_idle_steps");
  // The KL counts every sampled token.
  mask_by(terms.weights, form.settings.kl_coef > 0 ? sampled : datum.tensors.at(loss_input::advantages));
  check_finite_where_weighted(datum, terms.weights);
  return terms;
}

}  // namespace troupe
