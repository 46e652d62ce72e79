#pragma once

#include <filesystem>
#include <fstream>
#include <future>
#include <thread>
#include <vector>

#include "engines/distributed/rank_group.h"
#include "engines/support/files.h"
#include "tests/helpers/temp_folder.h"

namespace troupe::testing {

/// A rendezvous with a file for each key, so that other processes can join.
class FolderRendezvous final : public Rendezvous {
 public:
  explicit FolderRendezvous(std::filesystem::path folder) : folder_(std::move(folder)) {}

  void set(const std::string& key, const std::string& value) override {
    const std::string draft = file_of(key).string() + ".draft";
    std::ofstream(draft, std::ios::binary) << value;
    std::filesystem::rename(draft, file_of(key));
  }

  std::string get(const std::string& key) override {
    for (int attempt = 0; attempt < 30'000 && !std::filesystem::exists(file_of(key)); ++attempt) {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
    return read_file(file_of(key));
  }

 private:
  [[nodiscard]] std::filesystem::path file_of(const std::string& key) const {
    return folder_ / std::to_string(std::hash<std::string>()(key));
  }

  std::filesystem::path folder_;
};

/// Runs task(0) to task(count - 1) at once, and returns what they return.
template <class Task>
auto on_each_rank(std::size_t count, const Task& task) {
  using Result = decltype(task(count));
  std::vector<std::future<Result>> running;
  running.reserve(count);
  for (std::size_t rank = 0; rank < count; ++rank) running.push_back(std::async(std::launch::async, task, rank));
  std::vector<Result> results;
  results.reserve(count);
  for (std::future<Result>& each : running) results.push_back(each.get());
  return results;
}

/// All the ranks of a group, connected over loopback.
inline std::vector<std::shared_ptr<RankGroup>> join_all(RankGroupSettings settings) {
  struct Table {
    TempFolder folder;  ///< Subgroups use it later for their rendezvous.
    FolderRendezvous rendezvous{folder.path()};
  };
  const auto table = std::make_shared<Table>();
  settings.rendezvous = {table, &table->rendezvous};
  return on_each_rank(settings.size, [&](std::size_t rank) {
    RankGroupSettings own = settings;
    own.rank = static_cast<std::int64_t>(rank);
    return join_rank_group(own);
  });
}

}  // namespace troupe::testing
