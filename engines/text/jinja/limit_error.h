#pragma once

#include <string>

#include "engines/support/error.h"

namespace troupe::jinja {

/// A template ran into its limit on work or memory. That takes a while, so callers must not try it again on each row.
class LimitError : public InputError {
 public:
  using InputError::InputError;
};

/// Rethrows `error` with another message. A LimitError stays a LimitError.
[[noreturn]] inline void reword(const InputError& error, const std::string& message) {
  if (dynamic_cast<const LimitError*>(&error) != nullptr) throw LimitError(message);
  throw InputError(message);
}

}  // namespace troupe::jinja
