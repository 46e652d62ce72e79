#pragma once

#include "engines/support/registry.h"
#include "messages/training.h"

namespace troupe {

class Loss;  // Defined in loss.h, which brings in LibTorch.

Registry<Loss, LossSettings>& losses();

}  // namespace troupe
