#pragma once

#include <optional>

#include "messages/monitoring.h"

namespace troupe::console {

/// A cursor over the samples that match a filter. Only the rows near the cursor are in memory.
class SampleList {
 public:
  explicit SampleList(const SampleFilter& filter = {}) : filter_(filter), jump_(SampleQuery{.filter = filter}) {}

  /// The next query that keeps `margin` rows loaded on each side. `look_for_more` also reads past the known end.
  [[nodiscard]] std::optional<SampleQuery> wanted(int margin, bool look_for_more) const;

  /// Ignores an answer that is no longer wanted.
  void take(const SampleQuery& query, SamplePage page);

  /// A move by more rows than are ever loaded jumps to the first or last row. At the last, the list follows the run.
  void move(int rows);
  void hold() { follows_ = false; }

  [[nodiscard]] const std::vector<SampleRow>& rows() const { return held_.rows; }
  [[nodiscard]] int cursor() const { return cursor_; }
  [[nodiscard]] bool follows() const { return follows_; }
  [[nodiscard]] bool is_searching() const { return jump_ || held_.more_before || held_.more_after; }

 private:
  [[nodiscard]] int count() const { return static_cast<int>(held_.rows.size()); }
  void forget_distant_rows();

  SampleFilter filter_;
  std::optional<SampleQuery> jump_;  ///< A pending query whose result replaces all loaded rows.
  SamplePage held_;
  int cursor_ = 0;
  bool follows_ = true;
};

}  // namespace troupe::console
