#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "pipelines/serve/datums.h"

namespace troupe::tinker {

/// A tensor as a request has it, in either encoding.
struct GivenTensor {
  struct SparseRows {
    std::vector<std::int64_t> starts;  ///< Where each row's values begin, and then where the last row's end.
    std::vector<std::int64_t> columns;
  };

  std::vector<float> values;
  std::vector<std::int64_t> shape;  ///< May be empty for one dimension.
  std::optional<SparseRows> sparse;
};

/// Reads the tensors of one request, and bounds what its sparse ones may grow to.
class TensorReader {
 public:
  /// Throws InputError.
  void add(Datum& datum, const std::string& name, GivenTensor tensor);

 private:
  std::int64_t room_ = 2 * most_targets;  ///< For the targets and their weights.
};

}  // namespace troupe::tinker
