#pragma once

#include <cstdint>
#include <memory>
#include <string>

namespace troupe {

/// A table that all the ranks of a group share, to find each other. Safe to share between threads.
class Rendezvous {
 public:
  virtual ~Rendezvous() = default;
  virtual void set(const std::string& key, const std::string& value) = 0;

  /// Waits until some rank has set it. Throws if the run ends first.
  virtual std::string get(const std::string& key) = 0;
};

struct RankGroupSettings {
  std::int64_t rank = 0;
  std::int64_t size = 1;
  std::string address = "127.0.0.1";  ///< Where this rank listens.
  std::shared_ptr<Rendezvous> rendezvous;
};

/// A c10d process group.
class RankGroup;

/// Blocks until every rank has joined.
std::shared_ptr<RankGroup> join_rank_group(const RankGroupSettings& settings);

}  // namespace troupe
