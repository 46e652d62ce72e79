#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "messages/training.h"

/// Converts between the datums of the Tinker API and a trainer's batches.
namespace troupe {

struct Datum {
  std::vector<Token> input;
  /// All have one length, R. Their entries are for the next-token predictions at the last R positions of `input`.
  std::map<std::string, std::vector<float>> tensors;
};

struct Pass {
  std::vector<Datum> data;
  std::string loss;
  std::map<std::string, double> config;
  bool backward = true;
};

struct ModelLimits {
  std::int64_t vocabulary = 0;
  std::int64_t context = 0;
};

/// Datums that agree up to their first weighted token share that prompt, whose own outputs need no backward pass.
struct PassPlan {
  struct Piece {
    std::size_t first = 0;
    std::size_t size = 0;
  };

  TrainingBatch unweighted;
  TrainingBatch weighted;
  /// For each datum, its outputs among those of `unweighted`, and then among those of `weighted`.
  std::vector<std::array<Piece, 2>> pieces;
  LossSettings loss;
  bool has_loss = true;     ///< A forward pass may leave out the loss's inputs.
  std::int64_t tokens = 0;  ///< How many tokens have a nonzero weight.

  [[nodiscard]] std::vector<std::vector<float>> outputs_by_datum(std::span<const float> of_unweighted,
                                                                 std::span<const float> of_weighted) const;
};

/// Throws InputError, which names the datum and the tensor. A critic's loss is a mean over each datum.
PassPlan plan_pass(const Pass& pass, ModelLimits limits, bool critic);

/// Throws InputError.
void check_vocabulary(const std::string& what, std::span<const Token> tokens, ModelLimits limits);

}  // namespace troupe
