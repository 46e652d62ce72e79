#pragma once

#include <stdexcept>

namespace troupe {

/// The other process is gone or silent, no longer holds the tensors, or keeps sending damaged chunks.
class TransferError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace troupe
