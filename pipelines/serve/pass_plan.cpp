#include "pipelines/serve/pass_plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <tuple>
#include <utility>

#include "engines/support/error.h"

namespace troupe {
namespace {

template <class T>
std::vector<T> rows_of(const std::vector<T>& values, std::size_t begin, std::size_t end, std::size_t width = 1) {
  return {values.data() + (begin * width), values.data() + (end * width)};
}

/// A datum. A `place` is the index of one of its rows.
struct Sequence {
  const Datum* datum = nullptr;
  std::size_t index = 0;
  LossTerms terms;
  std::size_t lead = 0;  ///< How many places come before the first nonzero weight.

  [[nodiscard]] std::size_t size() const { return terms.weights.size(); }
  [[nodiscard]] std::size_t width() const { return std::max(datum->width(), 1); }
  [[nodiscard]] const std::vector<float>& targets() const { return datum->tensors.at(loss_input::targets); }

  /// All that the model has read when it predicts `place`.
  [[nodiscard]] std::vector<Token> prompt(std::size_t place) const {
    return {datum->input.begin(), datum->input.end() - static_cast<std::ptrdiff_t>(size() - place - 1)};
  }

  [[nodiscard]] TrainingResponse response(std::size_t begin, std::size_t end, const LossForm& form) const {
    const Token* const input = datum->input.data() + (datum->input.size() - size());
    TrainingResponse result{.tokens = std::vector<Token>(input + begin + 1, input + end),
                            .weights = rows_of(terms.weights, begin, end)};
    std::vector<float>& firsts = result.columns[column::targets];
    for (std::size_t place = begin; place < end; ++place) firsts.push_back(targets()[place * width()]);
    result.tokens.push_back(static_cast<Token>(firsts.back()));
    for (const auto& [name, values] : datum->tensors) {
      if (form.columns.contains(name)) result.columns[form.columns.at(name)] = rows_of(values, begin, end);
    }
    const Candidates& all = terms.candidates;
    result.candidates = {.width = all.width, .ids = rows_of(all.ids, begin, end, all.width)};
    for (const auto& [name, values] : all.columns) {
      result.candidates.columns[name] = rows_of(values, begin, end, all.width);
    }
    return result;
  }
};

class BatchFiller {
 public:
  BatchFiller(PassPlan& plan, const LossForm& form) : plan_(plan), form_(form) {}

  void add_unweighted(const Sequence& sequence) {
    plan_.places[sequence.index].unweighted = forward(sequence, sequence.size());
  }

  /// Adds sequences that agree up to their first weighted token.
  void add_alike(const std::vector<Sequence>& alike) {
    const Sequence& first = alike.front();
    const std::size_t shared = alike.size() > 1 ? first.lead : 0;
    const PassPlan::Piece lead = shared > 0 ? forward(first, shared) : PassPlan::Piece{};
    TrainingGroup& group = plan_.weighted.groups.emplace_back(TrainingGroup{.prompt = first.prompt(shared)});
    for (const Sequence& sequence : alike) {
      group.responses.push_back(sequence.response(shared, sequence.size(), form_));
      plan_.places[sequence.index].unweighted = lead;
      plan_.places[sequence.index].weighted = claim(weighted_, sequence.size() - shared);
    }
  }

 private:
  static PassPlan::Piece claim(std::size_t& used, std::size_t size) {
    return {.first = std::exchange(used, used + size), .size = size};
  }

  PassPlan::Piece forward(const Sequence& sequence, std::size_t places) {
    TrainingResponse response = sequence.response(0, places, form_);
    if (plan_.width == 0) response.candidates = {};  // Only the loss would read them.
    plan_.unweighted.groups.push_back({.prompt = sequence.prompt(0), .responses = {std::move(response)}});
    return claim(unweighted_, places);
  }

  PassPlan& plan_;
  const LossForm& form_;
  std::size_t unweighted_ = 0;
  std::size_t weighted_ = 0;
};

template <class Visit>
void for_each_datum(const Pass& pass, const Visit& visit) {
  for (std::size_t index = 0; index < pass.data.size(); ++index) {
    try {
      visit(pass.data[index], index);
    } catch (const InputError& error) {
      throw InputError(fmt::format("datum {}: {}", index, error.what()));
    }
  }
}

LossTerms terms_of(const Datum& datum, const PassPlan& plan, const LossForm& form) {
  if (plan.width > 0) return several_target_terms(datum, plan.width);
  return plan.has_loss && plan.loss.name == stable_reinforce ? recorded_terms(datum, form) : plain_terms(datum, form);
}

}  // namespace

PassPlan plan_pass(const Pass& pass, ModelLimits limits, bool critic) {
  const LossForm form = loss_form(pass.loss, pass.config, critic);
  if (pass.data.empty()) throw InputError("data holds no datum");
  PassPlan plan{.loss = form.settings};
  std::int64_t rows = 0;
  for_each_datum(pass, [&](const Datum& datum, std::size_t /*index*/) {
    check_datum(datum, pass, form, limits);
    for (const auto& [name, column] : form.columns) plan.has_loss = plan.has_loss && datum.tensors.contains(name);
    plan.places.push_back({.width = datum.width()});
    plan.width = std::max(plan.width, datum.width());
    rows += static_cast<std::int64_t>(datum.rows());
  });
  if (rows * plan.width > most_targets) {
    throw InputError(fmt::format("{} tokens with up to {} targets each are more than {} targets; send them in parts",
                                 rows, plan.width, most_targets));
  }

  BatchFiller filler(plan, form);
  std::map<std::tuple<std::vector<Token>, std::size_t, std::vector<float>>, std::vector<Sequence>> by_lead;
  for_each_datum(pass, [&](const Datum& datum, std::size_t index) {
    Sequence sequence{.datum = &datum, .index = index, .terms = terms_of(datum, plan, form)};
    const std::vector<float>& weights = sequence.terms.weights;
    plan.tokens += std::ssize(weights) - std::ranges::count(weights, 0.0F);
    while (sequence.lead < sequence.size() && weights[sequence.lead] == 0) ++sequence.lead;
    if (sequence.lead == sequence.size()) {
      filler.add_unweighted(sequence);
      return;
    }
    auto& alike = by_lead[{sequence.prompt(sequence.lead), sequence.width(),
                           rows_of(sequence.targets(), 0, sequence.lead, sequence.width())}];
    alike.push_back(std::move(sequence));
  });
  for (const std::vector<Sequence>& alike : by_lead | std::views::values) filler.add_alike(alike);
  return plan;
}

std::vector<DatumOutputs> PassPlan::by_datum(const BatchOutputs& of_unweighted, const BatchOutputs& of_weighted) const {
  const std::size_t stride = std::max(width, 1);
  const auto append = [&](DatumOutputs& datum, const BatchOutputs& scored, Piece piece) {
    const std::vector<float>& all = width > 0 ? scored.candidates : scored.outputs;
    if ((piece.first + piece.size) * stride > all.size()) {
      throw std::logic_error("the training engine did not give an output for every token");
    }
    for (std::size_t row = piece.first; row < piece.first + piece.size; ++row) {
      const float* const first = all.data() + (row * stride);
      datum.values.insert(datum.values.end(), first, first + std::max(datum.width, 1));
    }
  };
  std::vector<DatumOutputs> data;
  for (const Place& place : places) {
    DatumOutputs& datum = data.emplace_back(DatumOutputs{.width = place.width});
    append(datum, of_unweighted, place.unweighted);
    append(datum, of_weighted, place.weighted);
  }
  if (!has_loss) return data;
  const std::vector<float> terms = token_losses(loss, weighted, of_weighted);
  for (std::size_t index = 0; index < data.size(); ++index) {
    const Piece piece = places[index].weighted;
    std::vector<float>& own = data[index].losses = rows_of(terms, piece.first, piece.first + piece.size);
    own.insert(own.begin(), places[index].unweighted.size, 0.0F);
  }
  return data;
}

}  // namespace troupe
