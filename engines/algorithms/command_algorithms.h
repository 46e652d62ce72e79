#pragma once

#include <memory>

#include "engines/algorithms/advantage.h"
#include "engines/algorithms/loss_registry.h"

/// An estimator and a loss whose formula is in another process, which python/troupe_algorithm.py serves. It starts at
/// the first use, and ends with the object.
namespace troupe {

std::shared_ptr<AdvantageEstimator> make_command_estimator(const AdvantageSettings& settings);

/// A PolicyLoss. The process sees one response at a time, so no result depends on the micro-batches.
std::shared_ptr<Loss> make_command_loss(const LossSettings& settings);

/// Each runs the command on a small example, and throws InputError with the cause if that fails.
void try_command_estimator(const AdvantageSettings& settings);
void try_command_loss(const LossSettings& settings);

}  // namespace troupe
