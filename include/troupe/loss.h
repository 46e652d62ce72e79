#pragma once

/// For a loss of one's own, which computes on LibTorch's tensors.

#include "engines/algorithms/policy_loss.h"
#include "include/troupe/troupe.h"
