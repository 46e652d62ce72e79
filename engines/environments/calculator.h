#pragma once

#include <memory>

#include "engines/environments/environment.h"

namespace troupe {

/// Answers a turn that ends with `<calc>2*(3+4)</calc>` or, under the option `style: equals`, with the `=` after some
/// arithmetic. Any other turn is the last.
std::shared_ptr<Environment> make_calculator(const EnvironmentSettings& settings);

}  // namespace troupe
