#include "pipelines/supervised.h"

#include "engines/rewards/classifier_files.h"
#include "pipelines/preferences.h"
#include "pipelines/sft.h"

namespace troupe {

std::shared_ptr<Driver> supervised_pipeline(const RunPlan& plan, const SftSettings& settings, RunObserver& observer,
                                            const DriverStart& start) {
  const Config& config = plan.config;
  if (!trains_on_pairs(config.kind)) return std::make_shared<SftPipeline>(settings, plan.sft, observer, start);
  PairScoring scoring{.beta = config.dpo_beta};
  if (config.kind == RunKind::reward_model)
    scoring = {.by_classifier = true, .padding = classifier_padding(plan.policy.source, *plan.policy.text)};
  return std::make_shared<PreferencePipeline>(settings, scoring, plan.sft, observer, start);
}

}  // namespace troupe
