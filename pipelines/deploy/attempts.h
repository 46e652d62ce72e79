#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "messages/checkpoint.h"
#include "pipelines/rl_pipeline.h"

/// How any driver is run on a company.
namespace troupe {

class Driver;

/// Runs one controller to its end. The outcome has no step or weights.
RunOutcome perform(const std::shared_ptr<Driver>& driver, Deployment& deployment, Cast cast,
                   const RunServices& services);

/// Performs with a new driver, from the checkpoint if there is one, and adds that driver's weights to the outcome.
using Attempt = std::function<RunOutcome(const Cast&, std::optional<Checkpoint>)>;

/// Attempts the run from its newest checkpoint, again after each failure that the company recovers from, and then
/// dismisses the company.
RunOutcome run_attempts(std::int64_t steps, Deployment& deployment, RunObserver& observer, const RunServices& services,
                        const Attempt& attempt);

}  // namespace troupe
