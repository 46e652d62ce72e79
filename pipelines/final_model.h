#pragma once

#include <optional>

#include "pipelines/run_folder.h"
#include "pipelines/run_plan.h"

/// A run's model/ folder.
namespace troupe {

/// Takes the place of any that is there, at one stroke.
void export_final_model(const RunFolder& folder, const RunPlan& plan, const NamedTensors& weights);

/// For a run with no checkpoint that is to start again: where the model/ that it left on failing can be kept. Throws
/// InputError if the run had finished.
std::optional<std::filesystem::path> place_for_earlier_model(const RunFolder& folder);

}  // namespace troupe
