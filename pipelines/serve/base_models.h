#pragma once

#include <set>
#include <string>
#include <vector>

#include "pipelines/plan/run_plan.h"
#include "pipelines/serve/datums.h"

namespace troupe {

ModelLimits limits_of(const OpenModel& model);

/// A model that clients may give as `base_model`.
struct BaseModel {
  std::string name;               ///< What the server calls it.
  std::string tokenizer;          ///< Its path without any revision, where clients find the tokenizer.
  std::set<std::string> aliases;  ///< Every name that a client may give.
  OpenModel model;
};

/// The one that clients train, and then those of `serve.base_models`, whose weights it downloads. Throws InputError.
std::vector<BaseModel> open_bases(const RunPlan& plan);

}  // namespace troupe
