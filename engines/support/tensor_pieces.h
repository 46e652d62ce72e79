#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "messages/weights.h"

/// Ranks that split a model name each of their tensors after its place in a whole one. So any reader can put the
/// shares of any layout together, and cut them again for another, a tensor at a time.
namespace troupe {

struct Span {
  std::int64_t first = 0;
  std::int64_t count = 0;

  [[nodiscard]] std::int64_t end() const { return first + count; }
  bool operator==(const Span&) const = default;
};

/// Its count is 0 if they do not meet.
Span overlap(Span a, Span b);

/// Some rows and columns of a matrix. A vector has one column.
struct TensorPiece {
  std::string tensor;
  std::int64_t order = 0;           ///< Of the tensor among the model's.
  std::vector<std::int64_t> shape;  ///< Of the whole tensor.
  Span rows;
  Span columns;

  [[nodiscard]] std::string name() const;
  bool operator==(const TensorPiece&) const = default;

  /// Nothing for the name of a whole tensor.
  static std::optional<TensorPiece> named(const std::string& name);
};

/// The whole tensors that the ranks' shares make up. It reads a share only when it is read itself, and in that share's
/// own order if it is read in the order of its names.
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

/// A lone share is the whole.
std::shared_ptr<const NamedTensors> join_shards(JoinedTensors::Shards shards);

}  // namespace troupe
