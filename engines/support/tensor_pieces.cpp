#include "engines/support/tensor_pieces.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <sstream>
#include <stdexcept>

namespace troupe {
namespace {

constexpr char separator = '@';

std::int64_t columns_of(const std::vector<std::int64_t>& shape) {
  return shape.size() > 1 ? shape[1] : 1;
}

bool lies_within(Span span, std::int64_t size) {
  return span.first >= 0 && span.count > 0 && span.count <= size - span.first;
}

[[noreturn]] void refuse_pieces(const std::string& name) {
  throw std::invalid_argument("the ranks' pieces do not make up tensor " + name);
}

}  // namespace

Span overlap(Span a, Span b) {
  const std::int64_t first = std::max(a.first, b.first);
  return {.first = first, .count = std::max<std::int64_t>(0, std::min(a.end(), b.end()) - first)};
}

std::string TensorPiece::name() const {
  return fmt::format("{}{}{} {} {} {} {} {}", tensor, separator, order, rows.first, rows.count, columns.first,
                     columns.count, fmt::join(shape, " "));
}

std::optional<TensorPiece> TensorPiece::named(const std::string& name) {
  const std::size_t at = name.rfind(separator);
  if (at == std::string::npos) return std::nullopt;
  TensorPiece piece{.tensor = name.substr(0, at)};
  std::istringstream numbers(name.substr(at + 1));
  numbers >> piece.order >> piece.rows.first >> piece.rows.count >> piece.columns.first >> piece.columns.count;
  for (std::int64_t size = 0; numbers >> size;) piece.shape.push_back(size);
  if (piece.shape.empty() || piece.shape.size() > 2 || !lies_within(piece.rows, piece.shape[0]) ||
      !lies_within(piece.columns, columns_of(piece.shape))) {
    return std::nullopt;
  }
  return piece;
}

const JoinedTensors::Listing& JoinedTensors::listing() const {
  const std::scoped_lock lock(mutex_);
  if (listing_) return *listing_;
  Listing found;
  std::map<std::int64_t, std::string> in_order;
  for (const auto& shard : shards_) {
    for (const std::string& name : shard->names()) {
      const std::optional<TensorPiece> piece = TensorPiece::named(name);
      if (!piece) throw std::invalid_argument("a rank gave " + name + ", which is no piece of a tensor");
      in_order[piece->order] = piece->tensor;
      found.sources[piece->tensor].push_back({.shard = shard.get(), .piece = *piece});
    }
  }
  for (const auto& [order, name] : in_order) found.names.push_back(name);
  return listing_.emplace(std::move(found));
}

const std::vector<JoinedTensors::Source>& JoinedTensors::sources(const std::string& name) const {
  const auto found = listing().sources.find(name);
  if (found == listing().sources.end()) throw std::out_of_range("no rank has a piece of tensor " + name);
  const std::vector<std::int64_t>& shape = found->second.front().piece.shape;
  std::int64_t missing = shape[0] * columns_of(shape);
  for (const Source& source : found->second) {
    if (source.piece.shape != shape) refuse_pieces(name);
    missing -= source.piece.rows.count * source.piece.columns.count;
  }
  if (missing != 0) refuse_pieces(name);
  return found->second;
}

TensorData JoinedTensors::read(const std::string& name) const {
  const std::vector<Source>& all = sources(name);
  TensorData whole{.shape = all.front().piece.shape};
  const std::int64_t width = columns_of(whole.shape);
  whole.values.resize(whole.shape[0] * width);
  for (const auto& [shard, piece] : all) {
    const TensorData part = shard->read(piece.name());
    if (std::ssize(part.values) != piece.rows.count * piece.columns.count) refuse_pieces(name);
    for (std::int64_t row = 0; row < piece.rows.count; ++row) {
      std::copy_n(&part.values[row * piece.columns.count], piece.columns.count,
                  &whole.values[(piece.rows.first + row) * width + piece.columns.first]);
    }
  }
  return whole;
}

std::shared_ptr<const NamedTensors> join_shards(JoinedTensors::Shards shards) {
  if (shards.size() == 1 || !shards.front()) return shards.front();
  return std::make_shared<JoinedTensors>(std::move(shards));
}

}  // namespace troupe
