#include <algorithm>
#include <set>

#include "apps/console/chart.h"
#include "apps/console/view.h"

namespace troupe::console {
namespace {

/// Lists every metric that the runs have, and charts the one at the cursor.
class MetricsView final : public View {
 public:
  explicit MetricsView(Attachment& run) : run_(run) {}

  void refresh() override {
    std::set<std::string> all;
    const auto add = [&](const Attachment& run) {
      if (!run.history) return;
      for (const std::string& name : run.history->names) {
        if (name.find(wanted_) != std::string::npos) all.insert(name);
      }
    };
    add(run_);
    for (const auto& other : run_.others) add(*other);
    names_.assign(all.begin(), all.end());
    if (!all.empty() && !all.contains(chosen_)) chosen_ = names_.front();
    run_.watch(chosen_);
  }

  Element draw(int width, int /*height*/) override {
    if (names_.empty()) {
      return note(wanted_.empty() ? "The metrics start with the first step." : "No metric's name has that text.");
    }
    Element names = panel(Line("metrics ", strong).add(wanted_, {.tone = Tone::accent}),
                          [this](int columns, int rows) { return draw_names(columns, rows); });
    return ftxui::vbox(
        {ftxui::hbox({with_width(names, std::min(34, 2 * width / 5)), chart(chosen_, run_, chosen_, Tone::good)}) |
             ftxui::yflex,
         show(legend(run_, width))});
  }

  void on_key(const Key& key) override {
    if (const std::optional<int> rows = scroll_distance(key, page_); rows && !names_.empty()) {
      chosen_ = names_[std::clamp(cursor() + *rows, 0, static_cast<int>(names_.size()) - 1)];
    } else if (key == "/") {
      run_.prompt = {.question = "Metrics whose names have:",
                     .accept = [this](const std::string& text) { wanted_ = text; },
                     .typed = wanted_};
    } else if (key == "escape") {
      wanted_.clear();
    }
  }

  [[nodiscard]] std::vector<KeyHint> hints() const override { return {{"↑↓", "choose"}, {"/", "search"}}; }

 private:
  [[nodiscard]] int cursor() const { return static_cast<int>(std::ranges::find(names_, chosen_) - names_.begin()); }

  Element draw_names(int width, int height) {
    page_ = height;
    return show_choices(names_, cursor(), width, height);
  }

  Attachment& run_;
  std::vector<std::string> names_;
  std::string wanted_;
  std::string chosen_ = "reward/mean";
  int page_ = 20;
};

}  // namespace

std::unique_ptr<View> metrics_view(Attachment& run) {
  return std::make_unique<MetricsView>(run);
}

}  // namespace troupe::console
