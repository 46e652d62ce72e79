#pragma once

#include <stdexcept>

namespace troupe {

/// A mistake in what the user gave: arguments, config, data or model. The text names the place and the remedy.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace troupe
