#pragma once

#include <memory>

#include "pipelines/rl_pipeline.h"
#include "pipelines/run_plan.h"

namespace troupe {

std::shared_ptr<InferenceEngine> make_inference_engine(const OpenModel& model, const GeneratorConfig& generator,
                                                       Placement placement);

/// Builds what `purpose` needs from the registries, within `run.threads`. Trainers load their weights here.
RlEngines make_engines(const RunPlan& plan, Purpose purpose);

}  // namespace troupe
