#pragma once

#include <string>

#include "engines/hub/model_source.h"
#include "engines/weights/adapter_layout.h"
#include "engines/weights/stored_form.h"

namespace troupe {

/// Throws InputError if the source's adapter_config.json targets any parameters but the experts' two stacks together.
void check_target_parameters(const ModelSource& source);

/// Throws InputError if peft, given the source's adapter_config.json, would not compute what the matrices of `stored`
/// do: it would leave one of them out, or give another layer random matrices.
void check_adapter_targets(const ModelSource& source, const ModelLayout& model, const Projections& stored,
                           const StoredForm& form);

}  // namespace troupe
