#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "messages/monitoring.h"

namespace troupe {

/// Keeps a series of any length as a few hundred means, each over equally many points.
class Downsampler {
 public:
  static constexpr std::size_t max_points = 512;

  void add(double step, double value, double weight = 1.0);
  [[nodiscard]] Series series() const;

 private:
  struct Sum {
    double steps = 0.0;
    double values = 0.0;
    double weight = 0.0;
    std::int64_t count = 0;

    void add(const Sum& other);
  };

  std::vector<Sum> buckets_;
  std::int64_t bucket_size_ = 1;
  std::int64_t count_ = 0;
  Sum early_;
  std::deque<Sum> recent_;
};

/// Follows metrics.jsonl, reading each row once, and starting again if the file is cut back.
class MetricHistory {
 public:
  explicit MetricHistory(std::filesystem::path file) : file_(std::move(file)) {}

  /// Reads a bounded number of new bytes in each call: enough for about 200,000 rows.
  /// Every metric is followed, but only the usual ones and `metric` are given, so that an answer stays small.
  History read(const std::string& metric = "");

 private:
  void add_row(std::string_view line);
  Downsampler* series_of(std::size_t place, std::string_view key);

  std::filesystem::path file_;
  std::map<std::string, Downsampler, std::less<>> series_;
  /// The last row's keys. The next row most likely has the same, which saves looking each up.
  std::vector<std::pair<std::string, Downsampler*>> last_keys_;
  std::int64_t last_step_ = 0;
  std::int64_t end_ = 0;
  std::string last_line_;
};

}  // namespace troupe
