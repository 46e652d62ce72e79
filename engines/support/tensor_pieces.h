#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "messages/weights.h"

/// Ranks that shard a model name each of their tensors after its place in the whole tensor. So any reader can join the
/// shards of any layout, and reshard them for another, a tensor at a time.
namespace troupe {

struct Span {
  std::int64_t first = 0;
  std::int64_t count = 0;

  [[nodiscard]] std::int64_t end() const { return first + count; }
  bool operator==(const Span&) const = default;
};

/// The intersection. Its count is 0 if the spans do not meet.
Span overlap(Span a, Span b);

/// Some rows and columns of a matrix. A vector has one column.
struct TensorPiece {
  std::string tensor;
  std::int64_t order = 0;           ///< The tensor's index among the model's.
  std::vector<std::int64_t> shape;  ///< Of the whole tensor.
  Span rows;
  Span columns;

  [[nodiscard]] std::string name() const;
  bool operator==(const TensorPiece&) const = default;

  /// Parses a piece's `name`. Empty for the name of a whole tensor.
  static std::optional<TensorPiece> named(const std::string& name);
};

/// The whole tensors that the ranks' shards make up. Shards are read lazily, and reading in the order of `names` reads
/// each shard in its own order.
class JoinedTensors final : public NamedTensors {
 public:
  using Shards = std::vector<std::shared_ptr<const NamedTensors>>;

  explicit JoinedTensors(Shards shards) : shards_(std::move(shards)) {}

  [[nodiscard]] const Shards& shards() const { return shards_; }
  [[nodiscard]] std::vector<std::string> names() const override { return listing().names; }

  /// Throws if the pieces do not make up the tensor.
  [[nodiscard]] TensorData read(const std::string& name) const override;

  struct Source {
    const NamedTensors* shard = nullptr;
    TensorPiece piece;
  };

  [[nodiscard]] const std::vector<Source>& sources(const std::string& name) const;

 private:
  struct Listing {
    std::vector<std::string> names;
    std::map<std::string, std::vector<Source>> sources;
  };

  [[nodiscard]] const Listing& listing() const;

  Shards shards_;
  mutable std::mutex mutex_;
  mutable std::optional<Listing> listing_;
};

/// A single shard is returned as it is.
std::shared_ptr<const NamedTensors> join_shards(JoinedTensors::Shards shards);

}  // namespace troupe
