#include "pipelines/serve/datums.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>
#include <utility>

#include "engines/support/error.h"
#include "messages/training.h"

namespace troupe {
namespace {

constexpr const char* target_tokens = "target_tokens";
constexpr const char* token_weights = "weights";

struct LossForm {
  std::string name;                            ///< In the registry.
  std::map<std::string, std::string> columns;  ///< By the names of the inputs that fill them.
  std::map<std::string, double> config;        ///< With the defaults.
};

const std::map<std::string, LossForm>& loss_forms(bool critic) {
  using Columns = std::map<std::string, std::string>;
  static const Columns rl{{"logprobs", column::proximal_logprobs}, {"advantages", column::advantages}};
  static const std::map<std::string, double> clip{{"clip_low_threshold", 0.8}, {"clip_high_threshold", 1.2}};
  static const std::map<std::string, LossForm> of_policy{{"cross_entropy", {"cross_entropy", {}, {}}},
                                                         {"importance_sampling", {"importance_sampling", rl, {}}},
                                                         {"ppo", {"ppo", rl, clip}},
                                                         {"cispo", {"cispo", rl, clip}},
                                                         {"dro", {"dro", rl, {{"beta", 0.05}}}}};
  static const LossForm value{
      "value", Columns{{"values", column::old_values}, {"returns", column::returns}}, {{"value_clip", 0.2}}};
  static const std::map<std::string, LossForm> of_critic{{"ppo", value}, {"ppo_critic", value}};
  return critic ? of_critic : of_policy;
}

template <class Map>
std::string names_in(const Map& map) {
  return map.empty() ? "none" : fmt::format("{}", fmt::join(map | std::views::keys, ", "));
}

LossSettings loss_settings(const Pass& pass, const LossForm& form) {
  std::map<std::string, double> config = form.config;
  for (const auto& [key, value] : pass.config) {
    if (!config.contains(key)) {
      throw InputError(
          fmt::format("loss_fn_config: {} has no setting '{}'; it has {}", pass.loss, key, names_in(config)));
    }
    if (!std::isfinite(value) || value < 0) throw InputError("loss_fn_config: " + key + " must be a number from 0");
    config[key] = value;
  }
  LossSettings loss{.name = form.name, .correction = Correction::none};
  if (config.contains("beta")) loss.options["beta"] = fmt::format("{}", config["beta"]);
  if (config.contains("value_clip")) loss.value_clip = config["value_clip"];
  if (config.contains("clip_low_threshold")) {
    loss.clip_low = 1 - config["clip_low_threshold"];
    loss.clip_high = config["clip_high_threshold"] - 1;
    if (config["clip_low_threshold"] > config["clip_high_threshold"]) {
      throw InputError("loss_fn_config: clip_low_threshold is above clip_high_threshold; both are bounds of the ratio");
    }
  }
  return loss;
}

void check_datum(const Datum& datum, const Pass& pass, const LossForm& form, ModelLimits limits) {
  if (datum.input.empty()) throw InputError("model_input has no tokens");
  if (std::ssize(datum.input) > limits.context) {
    throw InputError(
        fmt::format("model_input has {} tokens, and the model's context holds {}", datum.input.size(), limits.context));
  }
  check_vocabulary("model_input", datum.input, limits);
  if (!datum.tensors.contains(target_tokens)) throw InputError("loss_fn_inputs lacks target_tokens");
  const std::vector<float>& targets = datum.tensors.at(target_tokens);
  if (targets.empty() || targets.size() > datum.input.size()) {
    throw InputError(fmt::format("target_tokens has {} entries, and model_input {} tokens; give one for each",
                                 targets.size(), datum.input.size()));
  }
  for (const float id : targets) {
    if (id >= 0 && id < static_cast<float>(limits.vocabulary) && id == std::floor(id)) continue;
    throw InputError(fmt::format("target_tokens holds {}, outside the vocabulary of {} ids", id, limits.vocabulary));
  }
  for (const auto& [name, values] : datum.tensors) {
    if (name != target_tokens && name != token_weights && !form.columns.contains(name)) {
      throw InputError(fmt::format("{} does not read the input '{}'; besides target_tokens and weights it reads {}",
                                   pass.loss, name, names_in(form.columns)));
    }
    if (values.size() == targets.size()) continue;
    throw InputError(fmt::format("{} has {} entries, and target_tokens {}; give them the same length", name,
                                 values.size(), targets.size()));
  }
  for (const std::string& name : form.columns | std::views::keys) {
    if (pass.backward && !datum.tensors.contains(name)) throw InputError(pass.loss + " needs the input " + name);
  }
}

/// 0 wherever a token adds nothing to the loss.
std::vector<float> weights_of(const Datum& datum, const LossForm& form) {
  std::vector<float> weights(datum.tensors.at(target_tokens).size(), 1.0F);
  if (const auto given = datum.tensors.find(token_weights); given != datum.tensors.end()) weights = given->second;
  if (const auto advantages = datum.tensors.find("advantages");
      advantages != datum.tensors.end() && form.name != "dro") {
    for (std::size_t at = 0; at < weights.size(); ++at) {
      if (advantages->second[at] == 0) weights[at] = 0;
    }
  }
  for (const auto& [name, values] : datum.tensors) {
    for (std::size_t at = 0; at < weights.size(); ++at) {
      if (weights[at] != 0 && !std::isfinite(values[at]))
        throw InputError(fmt::format("{}[{}] is not finite", name, at));
    }
  }
  if (form.name != "value") return weights;
  if (std::ranges::min(weights) < 0) throw InputError("a critic's weights must not be negative");
  const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (float& weight : weights) weight = sum == 0 ? 0 : static_cast<float>(weight / sum);
  return weights;
}

/// A datum. A `place` is an index into its tensors.
struct Sequence {
  const Datum* datum = nullptr;
  std::size_t index = 0;
  std::vector<float> weights;
  std::size_t lead = 0;  ///< How many places come before the first nonzero weight.

  [[nodiscard]] std::size_t size() const { return weights.size(); }
  [[nodiscard]] const std::vector<float>& targets() const { return datum->tensors.at(target_tokens); }

  /// All that the model has read when it predicts `place`.
  [[nodiscard]] std::vector<Token> prompt(std::size_t place) const {
    return {datum->input.begin(), datum->input.end() - static_cast<std::ptrdiff_t>(size() - place - 1)};
  }

  [[nodiscard]] TrainingResponse response(std::size_t begin, std::size_t end, const LossForm& form) const {
    const auto part = [&](const std::vector<float>& values) {
      return std::vector<float>(values.data() + begin, values.data() + end);
    };
    const Token* const input = datum->input.data() + (datum->input.size() - size());
    TrainingResponse result{.tokens = std::vector<Token>(input + begin + 1, input + end), .weights = part(weights)};
    result.tokens.push_back(static_cast<Token>(targets()[end - 1]));
    result.columns[column::targets] = part(targets());
    for (const auto& [name, values] : datum->tensors) {
      if (form.columns.contains(name)) result.columns[form.columns.at(name)] = part(values);
    }
    return result;
  }
};

class BatchFiller {
 public:
  BatchFiller(PassPlan& plan, const LossForm& form) : plan_(plan), form_(form) {}

  void add_unweighted(const Sequence& sequence) {
    plan_.pieces[sequence.index][0] = forward(sequence, sequence.size());
  }

  /// Adds sequences that agree up to their first weighted token.
  void add_alike(const std::vector<Sequence>& alike) {
    const Sequence& first = alike.front();
    const std::size_t shared = alike.size() > 1 ? first.lead : 0;
    const PassPlan::Piece lead = shared > 0 ? forward(first, shared) : PassPlan::Piece{};
    TrainingGroup& group = plan_.weighted.groups.emplace_back(TrainingGroup{.prompt = first.prompt(shared)});
    for (const Sequence& sequence : alike) {
      group.responses.push_back(sequence.response(shared, sequence.size(), form_));
      plan_.pieces[sequence.index] = {lead, claim(weighted_, sequence.size() - shared)};
    }
  }

 private:
  static PassPlan::Piece claim(std::size_t& used, std::size_t size) {
    return {.first = std::exchange(used, used + size), .size = size};
  }

  PassPlan::Piece forward(const Sequence& sequence, std::size_t places) {
    plan_.unweighted.groups.push_back(
        {.prompt = sequence.prompt(0), .responses = {sequence.response(0, places, form_)}});
    return claim(unweighted_, places);
  }

  PassPlan& plan_;
  const LossForm& form_;
  std::size_t unweighted_ = 0;
  std::size_t weighted_ = 0;
};

}  // namespace

void check_vocabulary(const std::string& what, std::span<const Token> tokens, ModelLimits limits) {
  for (const Token token : tokens) {
    if (token >= 0 && token < limits.vocabulary) continue;
    throw InputError(
        fmt::format("{} holds the token {}, outside the vocabulary of {} ids", what, token, limits.vocabulary));
  }
}

PassPlan plan_pass(const Pass& pass, ModelLimits limits, bool critic) {
  const std::map<std::string, LossForm>& forms = loss_forms(critic);
  if (!forms.contains(pass.loss)) {
    throw InputError(
        fmt::format("unknown loss_fn '{}'; a {} takes {}", pass.loss, critic ? "critic" : "policy", names_in(forms)));
  }
  if (pass.data.empty()) throw InputError("data holds no datum");
  const LossForm& form = forms.at(pass.loss);
  PassPlan plan{.loss = loss_settings(pass, form)};
  plan.pieces.resize(pass.data.size());
  BatchFiller filler(plan, form);
  std::map<std::pair<std::vector<Token>, std::vector<float>>, std::vector<Sequence>> by_lead;
  for (std::size_t index = 0; index < pass.data.size(); ++index) {
    Sequence sequence{.datum = &pass.data[index], .index = index};
    try {
      check_datum(*sequence.datum, pass, form, limits);
      sequence.weights = weights_of(*sequence.datum, form);
    } catch (const InputError& error) {
      throw InputError(fmt::format("datum {}: {}", index, error.what()));
    }
    for (const std::string& name : form.columns | std::views::keys) {
      plan.has_loss = plan.has_loss && sequence.datum->tensors.contains(name);
    }
    plan.tokens += std::ssize(sequence.weights) - std::ranges::count(sequence.weights, 0.0F);
    while (sequence.lead < sequence.size() && sequence.weights[sequence.lead] == 0) ++sequence.lead;
    if (sequence.lead == sequence.size()) {
      filler.add_unweighted(sequence);
      continue;
    }
    const float* const targets = sequence.targets().data();
    auto& alike = by_lead[{sequence.prompt(sequence.lead), std::vector<float>(targets, targets + sequence.lead)}];
    alike.push_back(std::move(sequence));
  }
  for (const std::vector<Sequence>& alike : by_lead | std::views::values) filler.add_alike(alike);
  return plan;
}

std::vector<std::vector<float>> PassPlan::outputs_by_datum(std::span<const float> of_unweighted,
                                                           std::span<const float> of_weighted) const {
  std::vector<std::vector<float>> outputs;
  for (const auto& [lead, rest] : pieces) {
    if (lead.first + lead.size > of_unweighted.size() || rest.first + rest.size > of_weighted.size()) {
      throw std::logic_error("the training engine did not give an output for every token");
    }
    std::vector<float>& values = outputs.emplace_back();
    for (const auto part : {of_unweighted.subspan(lead.first, lead.size), of_weighted.subspan(rest.first, rest.size)}) {
      values.insert(values.end(), part.begin(), part.end());
    }
  }
  return outputs;
}

}  // namespace troupe
