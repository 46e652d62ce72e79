#include <algorithm>

#include "apps/console/view.h"
#include "apps/console/worker_table.h"

namespace troupe::console {
namespace {

class WorkersView final : public View {
 public:
  explicit WorkersView(Attachment& run) : run_(run) {}

  Element draw(int /*width*/, int /*height*/) override {
    return panel(Line("workers", strong), [this](int columns, int rows) { return draw_table(columns, rows); });
  }

  void on_key(const Key& key) override {
    scroll_.on_key(key);
    if (key == "left") left_ = std::max(0, left_ - 20);
    if (key == "right") left_ += 20;
  }

  [[nodiscard]] std::vector<KeyHint> hints() const override { return {{"↑↓←→", "scroll"}}; }

 private:
  Element draw_table(int width, int height) {
    const std::vector<WorkerStatus>& workers = run_.pulse.status.workers;
    if (workers.empty()) return note("No worker has reported.");
    const std::vector<std::string> table = worker_table(run_.pulse);
    // Allow scrolling far enough for the longest activity text, which changes from moment to moment.
    left_ = std::min(left_, std::max(0, static_cast<int>(table.front().size()) + 55 - width));
    const auto visible = [&](std::size_t row) {
      return table[row].substr(std::min<std::size_t>(left_, table[row].size()));
    };
    Lines lines;
    for (std::size_t i = 0; i < workers.size(); ++i) {
      const bool is_trouble = workers[i].state == "unresponsive" || workers[i].state == "restarting";
      lines.emplace_back(visible(i + 1), Style{.tone = is_trouble ? Tone::bad : Tone::plain});
    }
    return ftxui::vbox({show({Line(visible(0), faint)}), show(scroll_.window(lines, height - 1))});
  }

  Attachment& run_;
  Scroll scroll_;
  int left_ = 0;
};

}  // namespace

std::unique_ptr<View> workers_view(Attachment& run) {
  return std::make_unique<WorkersView>(run);
}

}  // namespace troupe::console
