#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engines/data/prompt_source.h"

namespace troupe {

struct EpisodeRules;

/// With several sources, each is also reported as `eval/NAME/...`.
struct EvalSource {
  std::string name;
  std::shared_ptr<const PromptSource> prompts;
};

struct RunData {
  std::shared_ptr<const PromptSource> train;
  std::vector<EvalSource> eval;                  ///< Empty turns evaluation off.
  std::shared_ptr<const EpisodeRules> episodes;  ///< Null without an environment.
};

}  // namespace troupe
