#include "apps/console/view.h"

#include <algorithm>

namespace troupe::console {

std::optional<int> scroll_distance(const Key& key, int page) {
  constexpr int all_the_way = 100'000'000;
  if (key == "up" || key == "k") return -1;
  if (key == "down" || key == "j") return 1;
  if (key == "page up") return -std::max(1, page);
  if (key == "page down" || key == " ") return std::max(1, page);
  if (key == "home" || key == "g") return -all_the_way;
  if (key == "end" || key == "G") return all_the_way;
  return std::nullopt;
}

void Scroll::on_key(const Key& key) {
  top_ = std::clamp(top_ + scroll_distance(key, height_ - 2).value_or(0), 0, 100'000'000);
}

Lines Scroll::window(const Lines& lines, int height) {
  const int count = static_cast<int>(lines.size());
  height_ = std::max(1, height);
  top_ = std::min(top_, std::max(0, count - height_));
  const int end = std::min(count, top_ + height_);
  Lines shown(lines.begin() + top_, lines.begin() + end);
  if (end < count && height_ > 1) shown.back() = Line("↓ " + std::to_string(count - end + 1) + " more lines", faint);
  return shown;
}

Element show_choices(const std::vector<std::string>& names, int chosen, int width, int height) {
  Lines lines;
  const int count = static_cast<int>(names.size());
  const int top = std::clamp(chosen - height / 2, 0, std::max(0, count - height));
  for (int i = top; i < std::min(count, top + height); ++i) {
    lines.push_back(Line(names[i]).fit(width).restyle(i == chosen ? selected : Style{}));
  }
  return show(std::move(lines));
}

std::string why_nothing(const Attachment& run, const Poll& poll, const std::string& absence) {
  if (!run.can_read()) return "The run no longer answers at this address. Open its folder to see its records.";
  if (!poll.problem.empty()) return poll.problem;
  return poll.answered ? absence : "Reading…";
}

}  // namespace troupe::console
