#include "engines/algorithms/loss_registry.h"

#include "engines/algorithms/built_in_losses.h"

namespace troupe {

Registry<Loss, LossSettings>& losses() {
  static Registry<Loss, LossSettings> registry("loss", {{"ppo", make_ppo_loss}, {"value", make_value_loss}});
  return registry;
}

}  // namespace troupe
