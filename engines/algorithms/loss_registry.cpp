#include "engines/algorithms/loss_registry.h"

#include "engines/algorithms/built_in_losses.h"
#include "engines/algorithms/command_algorithms.h"
#include "engines/algorithms/dro.h"
#include "engines/algorithms/stable_reinforce.h"

namespace troupe {

Registry<Loss, LossSettings>& losses() {
  static Registry<Loss, LossSettings> registry("loss", {{"cispo", make_cispo_loss},
                                                        {"command", make_command_loss},
                                                        {"cross_entropy", make_cross_entropy_loss},
                                                        {"dppo", make_dppo_loss},
                                                        {"dro", make_dro_loss},
                                                        {"gspo", make_gspo_loss},
                                                        {"importance_sampling", make_importance_sampling_loss},
                                                        {"m2po", make_m2po_loss},
                                                        {"ppo", make_ppo_loss},
                                                        {"preference", make_preference_loss},
                                                        {"stable_reinforce", make_stable_reinforce_loss},
                                                        {"value", make_value_loss}});
  return registry;
}

}  // namespace troupe
