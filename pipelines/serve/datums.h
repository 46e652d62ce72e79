#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "pipelines/serve/loss_forms.h"
#include "pipelines/serve/sample_records.h"

/// The datums of the Tinker API, and what each token of one adds to a loss. The functions throw InputError.
namespace troupe {

/// The most targets of one request, once every token has as many as the token with most.
inline constexpr std::int64_t most_targets = std::int64_t{1} << 26;

/// Says where a run of a datum's targets came from.
struct ProvenanceSpan {
  bool sampled = false;  ///< Otherwise it was part of a prompt.
  std::string sequence;
  std::int64_t offset = 0;
  std::int64_t length = 0;
  std::shared_ptr<const SampleRecord> record;  ///< The server looks it up.
};

struct Datum {
  std::vector<Token> input;
  /// All have R rows, which are for the next-token predictions at the last R positions of `input`.
  std::map<std::string, std::vector<float>> tensors;
  std::map<std::string, std::int32_t> widths;  ///< Of the tensors that have two dimensions.
  std::vector<ProvenanceSpan> provenance;

  /// 0 if the tensor has one dimension.
  [[nodiscard]] std::int32_t width(const std::string& name = loss_input::targets) const;
  [[nodiscard]] std::size_t rows() const;
};

struct Pass {
  std::vector<Datum> data;
  std::string loss;
  LossConfig config;
  bool backward = true;
};

struct ModelLimits {
  std::int64_t vocabulary = 0;
  std::int64_t context = 0;
};

void check_vocabulary(const std::string& what, std::span<const Token> tokens, ModelLimits limits);
void check_datum(const Datum& datum, const Pass& pass, const LossForm& form, ModelLimits limits);

/// These have an entry, or a row, for each of a datum's rows.
struct LossTerms {
  std::vector<float> weights;  ///< 0 wherever a token adds nothing to the loss.
  Candidates candidates;
};

LossTerms plain_terms(const Datum& datum, const LossForm& form);
/// For `cross_entropy`. The targets become `width` candidates, of which any beyond the datum's own have no weight.
LossTerms several_target_terms(const Datum& datum, std::int32_t width);
/// For `stable_reinforce`. The candidates are the recorded ids.
LossTerms recorded_terms(const Datum& datum, const LossForm& form);

}  // namespace troupe
