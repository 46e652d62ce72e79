#pragma once

#include <stdexcept>
#include <string>

namespace troupe {

/// A writer met a value that is not finite, and wrote nothing. The text names the tensor and the remedy.
class NotFiniteError : public std::runtime_error {
 public:
  /// `stored_type` is given if the tensor is finite until it is rounded to that type.
  explicit NotFiniteError(const std::string& tensor, const std::string& stored_type = {})
      : std::runtime_error(
            "tensor " + tensor +
            (stored_type.empty()
                 ? " is not finite, so nothing was written; training has diverged, so go back to the "
                   "last checkpoint, with a lower learning rate"
                 : " is too large for " + stored_type + ", so nothing was written; set model.export_dtype to fp32")) {}
};

}  // namespace troupe
