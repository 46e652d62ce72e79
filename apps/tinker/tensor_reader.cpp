#include "apps/tinker/tensor_reader.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "engines/support/error.h"

namespace troupe::tinker {
namespace {

std::vector<float> densified(const std::string& name, const std::vector<float>& values,
                             const GivenTensor::SparseRows& sparse, std::int64_t rows, std::int64_t width) {
  const auto is_column = [&](std::int64_t column) { return column >= 0 && column < width; };
  if (std::ssize(sparse.starts) != rows + 1 || sparse.starts.front() != 0 ||
      sparse.starts.back() != std::ssize(values) || !std::ranges::is_sorted(sparse.starts) ||
      sparse.columns.size() != values.size() || !std::ranges::all_of(sparse.columns, is_column)) {
    throw InputError(name + " is sparse, and its indices do not fit its values and its shape");
  }
  std::vector<float> dense(rows * width);
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t at = sparse.starts[row]; at < sparse.starts[row + 1]; ++at) {
      dense[(row * width) + sparse.columns[at]] = values[at];
    }
  }
  return dense;
}

}  // namespace

void TensorReader::add(Datum& datum, const std::string& name, GivenTensor tensor) {
  const std::vector<std::int64_t>& shape = tensor.shape;
  if (shape.size() > 2) throw InputError(name + " has more than two dimensions");
  if (tensor.sparse && shape.size() != 2) throw InputError(name + " is sparse, and so needs two dimensions");
  std::int64_t size = shape.empty() ? std::ssize(tensor.values) : shape[0];
  if (shape.size() == 2) {
    if (shape[0] < 1 || shape[1] < 1) throw InputError(name + " has no entries");
    if (shape[0] > room_ / shape[1]) {
      throw InputError(fmt::format("the request has more than {} targets; send it in parts", most_targets));
    }
    size *= shape[1];
    room_ -= size;
    datum.widths[name] = static_cast<std::int32_t>(shape[1]);
    if (tensor.sparse) tensor.values = densified(name, tensor.values, *tensor.sparse, shape[0], shape[1]);
  }
  if (size != std::ssize(tensor.values)) {
    throw InputError(
        fmt::format("{} has {} entries, and its shape says {}", name, tensor.values.size(), fmt::join(shape, " by ")));
  }
  datum.tensors[name] = std::move(tensor.values);
}

}  // namespace troupe::tinker
