#include "pipelines/serve/base_models.h"

#include <algorithm>
#include <utility>

#include "engines/support/error.h"

namespace troupe {
namespace {

BaseModel named_base(const std::string& path, OpenModel model, const ServeConfig& serve) {
  const std::string plain = model.source.commit.empty() ? path : path.substr(0, path.find('@'));
  BaseModel base{.name = plain, .tokenizer = plain, .aliases = {path, plain}, .model = std::move(model)};
  if (serve.spellings.contains(path)) base.aliases.insert(serve.spellings.at(path));
  return base;
}

}  // namespace

ModelLimits limits_of(const OpenModel& model) {
  return {.vocabulary = model.summary.vocabulary_size, .context = model.summary.context_length};
}

std::vector<BaseModel> open_bases(const RunPlan& plan) {
  std::vector<BaseModel> bases{named_base(plan.config.model_path, plan.policy, plan.config.serve)};
  if (const auto& name = plan.config.serve.model_name) bases.front().aliases.insert(bases.front().name = *name);
  for (const std::string& path : plan.config.serve.base_models) {
    BaseModel base = named_base(path, open_checked_model(path, WeightAccess::download), plan.config.serve);
    for (const std::string& name : base.aliases) {
      if (std::ranges::none_of(bases, [&](const BaseModel& other) { return other.aliases.contains(name); })) continue;
      throw InputError("serve.base_models: two models are called " + name + "; leave one out, or give its folder");
    }
    bases.push_back(std::move(base));
  }
  return bases;
}

}  // namespace troupe
