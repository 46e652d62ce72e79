#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engines/data/examples.h"
#include "engines/data/prompt_source.h"

namespace troupe {

struct NamedPrompts {
  std::string name;
  std::shared_ptr<const PromptSource> prompts;
  double weight = 1.0;
};

/// The parts end to end. Each prompt has its part's name as its source, and keeps its own row number.
std::shared_ptr<const PromptSource> mix_prompts(std::vector<NamedPrompts> parts);

/// The parts end to end.
std::shared_ptr<const ExampleSource> join_examples(std::vector<std::shared_ptr<const ExampleSource>> parts);

}  // namespace troupe
