#include "apps/console/sample_list.h"

#include <algorithm>
#include <utility>

namespace troupe::console {
namespace {

constexpr int rows_a_side = 1000;

}  // namespace

std::optional<SampleQuery> SampleList::wanted(int margin, bool look_for_more) const {
  if (jump_) return jump_;
  if (held_.more_before && cursor_ < margin) return SampleQuery{.filter = filter_, .from = held_.begin};
  const bool nears_end = count() - cursor_ <= margin;
  const bool may_find_more = look_for_more || (held_.more_after && !follows_);
  if (!nears_end || !may_find_more) return std::nullopt;
  return SampleQuery{.filter = filter_, .from = held_.end, .backwards = false};
}

void SampleList::take(const SampleQuery& query, SamplePage page) {
  if (query.filter != filter_ || (jump_ && query != *jump_)) return;
  std::vector<SampleRow>& rows = held_.rows;
  if (jump_) {
    jump_.reset();
    held_ = std::move(page);
    cursor_ = query.backwards ? count() - 1 : 0;
  } else if (query.from != (query.backwards ? held_.begin : held_.end)) {
    return;
  } else if (query.from != (query.backwards ? page.end : page.begin) ||
             (follows_ && !query.backwards && page.more_after)) {
    // The file was truncated, or grows faster than it can be paged through.
    jump_ = SampleQuery{.filter = filter_};
  } else if (query.backwards) {
    cursor_ += static_cast<int>(page.rows.size());
    rows.insert(rows.begin(), page.rows.begin(), page.rows.end());
    held_.begin = page.begin;
    held_.more_before = page.more_before;
  } else {
    rows.insert(rows.end(), page.rows.begin(), page.rows.end());
    held_.end = page.end;
    held_.more_after = page.more_after;
  }
  cursor_ = std::max(0, follows_ ? count() - 1 : std::min(cursor_, count() - 1));
  forget_distant_rows();
}

void SampleList::move(int rows) {
  const bool to_an_end = std::abs(rows) > 2 * rows_a_side;
  jump_.reset();
  if (to_an_end || held_.rows.empty()) {
    jump_ = SampleQuery{.filter = filter_, .from = rows > 0 ? end_of_file : 0, .backwards = rows > 0};
  }
  follows_ = rows > 0 && (jump_ || (cursor_ + rows >= count() && !held_.more_after));
  cursor_ = std::max(0, std::min(cursor_ + rows, count() - 1));
}

void SampleList::forget_distant_rows() {
  std::vector<SampleRow>& rows = held_.rows;
  if (const int kept = cursor_ + rows_a_side; kept < count()) {
    held_.end = rows[kept].offset;
    held_.more_after = true;
    rows.resize(kept);
  }
  if (const int dropped = cursor_ - rows_a_side; dropped > 0) {
    held_.begin = rows[dropped].offset;
    held_.more_before = true;
    rows.erase(rows.begin(), rows.begin() + dropped);
    cursor_ -= dropped;
  }
}

}  // namespace troupe::console
