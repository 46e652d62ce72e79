#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "pipelines/plan/run_plan.h"
#include "pipelines/run_folder/run_folder.h"

/// A run's model/ folder, and with LoRA its adapter/.
namespace troupe {

/// `model` is the run's model/, or a place from `place_beside_model`. The weights atomically replace any that are
/// there, and other files stay. If it throws, nothing has changed.
void export_final_model(const std::filesystem::path& model, const RunPlan& plan, const NamedTensors& weights);

/// An unused name, such as model-step-20.
std::filesystem::path place_beside_model(const RunFolder& folder, std::int64_t step);

/// For a run with no checkpoint that is to start again: where the model/ that it left on failing can be kept. Throws
/// InputError if the run had finished.
std::optional<std::filesystem::path> place_for_earlier_model(const RunFolder& folder);

void move_model(const RunFolder& folder, const std::filesystem::path& place);

}  // namespace troupe
