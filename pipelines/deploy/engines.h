#pragma once

#include <memory>

#include "actors/engine_maker.h"
#include "engines/training/training_engine.h"
#include "pipelines/plan/run_plan.h"

namespace troupe {

class RankGroup;
struct WorkerDevices;

/// For a program that has no config.
std::shared_ptr<InferenceEngine> make_inference_engine(const OpenModel& model, const GeneratorConfig& generator,
                                                       Placement placement);

std::shared_ptr<InferenceEngine> make_generator(const Config& config, const OpenModel& model,
                                                const WorkerDevices& devices);

/// Without `ranks`, these hold the whole model, whatever layout the config gives.
std::shared_ptr<TrainingEngine> make_policy(const Config& config, const ModelSource& model,
                                            std::shared_ptr<RankGroup> ranks = nullptr);
std::shared_ptr<TrainingEngine> make_critic(const Config& config, const ModelSource& model,
                                            std::shared_ptr<RankGroup> ranks = nullptr);

/// The engine has no gradients or optimiser state, and only runs forward passes.
std::shared_ptr<TrainingEngine> make_frozen_policy(const Config& config, const ModelSource& model,
                                                   std::shared_ptr<RankGroup> ranks = nullptr);

std::shared_ptr<TrainingEngine> make_teacher(const Config& config, const ModelSource& model,
                                             std::shared_ptr<RankGroup> ranks = nullptr);

/// Null unless the run has a KL penalty, or is DPO.
std::shared_ptr<TrainingEngine> make_reference(const Config& config, const ModelSource& model,
                                               std::shared_ptr<RankGroup> ranks = nullptr);

/// Makes engines in this process, within `run.threads`. `plan` must outlive it.
std::shared_ptr<EngineMaker> planned_engines(const RunPlan& plan);

}  // namespace troupe
