#include <algorithm>
#include <utility>

#include "apps/console/view.h"

namespace troupe::console {
namespace {

constexpr std::size_t max_lines = 50'000;
constexpr int time_width = 9;

/// Shortens `[2026-01-31 12:00:00.000] [info] text`, and leaves what a worker printed itself as it is.
Lines log_lines(std::string_view text, int width) {
  constexpr std::size_t level_start = 27;
  if (text.ends_with('\r')) text.remove_suffix(1);
  const std::size_t level_end = text.find("] ", level_start);
  if (!text.starts_with('[') || level_end == std::string_view::npos || text.substr(level_start - 3, 3) != "] [") {
    return Line(text).wrapped(width);
  }
  const std::string level(text.substr(level_start, level_end - level_start));
  const Style style{.tone = level == "info" ? Tone::plain : level == "warning" ? Tone::warning : Tone::bad};
  Line line(text.substr(12, time_width - 1), faint);
  line.add(" ").add(level == "info" ? "" : level + ": ", style).add(text.substr(level_end + 2), style);
  return line.wrapped(width, time_width);
}

class LogsView final : public View {
 public:
  explicit LogsView(Attachment& run) : run_(run) {}

  void refresh() override {
    const bool changes_log = name_ != log_.name;
    const bool needs_earlier = !changes_log && has_earlier() && back_ > 0 && count() - back_ < 2 * page_;
    if (!run_.can_read() || !poll_.due(changes_log || needs_earlier ? 0.0 : 1.0)) return;
    if (back_ > 0 && !needs_earlier && !changes_log && !log_.lines.empty()) return;
    const LogQuery query{.name = name_, .end = needs_earlier ? log_.begin : end_of_file};
    run_.records.ask(
        poll_, [query](RunLink& link) { return link.records().logs(query); },
        [this, query](LogPage page) { take(query, std::move(page)); });
  }

  Element draw(int width, int /*height*/) override {
    Line title = Line("log", strong).add(" " + log_.name, {.tone = Tone::accent});
    if (back_ == 0 && is_live(run_.pulse.status.state)) title.add(" following", faint);
    Element text = panel(title, [this](int columns, int rows) { return draw_text(columns, rows); });
    if (log_.names.size() < 2) return text;
    int widest = 0;
    for (const std::string& name : log_.names) widest = std::max(widest, Line(name).width());
    Element names = panel(Line("workers", strong),
                          [this](int columns, int rows) { return show_choices(log_.names, chosen(), columns, rows); });
    return ftxui::hbox({with_width(names, std::clamp(widest + 4, 11, std::max(11, width / 4))), text});
  }

  void on_key(const Key& key) override {
    if (const std::optional<int> lines = scroll_distance(key, page_)) {
      back_ = std::clamp(back_ - *lines, 0, static_cast<int>(2 * max_lines));
    } else if ((key == "left" || key == "right") && !log_.names.empty()) {
      const int names = static_cast<int>(log_.names.size());
      name_ = log_.names[(chosen() + (key == "left" ? names - 1 : 1)) % names];
      back_ = 0;
    }
  }

  [[nodiscard]] std::vector<KeyHint> hints() const override {
    return {{"←→", "workers"}, {"↑↓", "scroll"}, {"Home", "oldest"}, {"End", "follow"}};
  }

 private:
  [[nodiscard]] int count() const { return static_cast<int>(log_.lines.size()); }
  [[nodiscard]] int chosen() const {
    return static_cast<int>(std::ranges::find(log_.names, name_) - log_.names.begin());
  }
  [[nodiscard]] bool has_earlier() const { return log_.begin > 0 && log_.lines.size() < max_lines; }

  void take(const LogQuery& query, LogPage page) {
    if (query.name != name_) return;
    if (query.end != end_of_file) {
      page.lines.insert(page.lines.end(), log_.lines.begin(), log_.lines.end());
    } else if (back_ > 0 && page.name == log_.name && !log_.lines.empty()) {
      return;  // The user has scrolled back since the request.
    }
    log_ = std::move(page);
    name_ = log_.name;
  }

  Element draw_text(int width, int height) {
    if (log_.lines.empty()) return note(why_nothing(run_, poll_, "Nothing has been logged."));
    int end = std::max(1, count() - back_);
    int begin = end;
    Lines lines;
    while (begin > 0 && std::ssize(lines) < height) {
      const Lines earlier = log_lines(log_.lines[--begin], width);
      lines.insert(lines.begin(), earlier.begin(), earlier.end());
    }
    if (std::ssize(lines) > height) lines.erase(lines.begin(), lines.end() - height);
    while (end < count() && std::ssize(lines) < height) append(lines, log_lines(log_.lines[end++], width));
    if (!has_earlier()) back_ = std::min(back_, count() - end + (std::ssize(lines) > height ? 1 : 0));
    page_ = std::max(1, end - begin - 1);
    return show(std::move(lines));
  }

  Attachment& run_;
  Poll poll_;
  std::string name_;  ///< The name of the selected log.
  LogPage log_;
  int back_ = 0;  ///< Lines hidden below. At 0 the view follows the log.
  int page_ = 20;
};

}  // namespace

std::unique_ptr<View> logs_view(Attachment& run) {
  return std::make_unique<LogsView>(run);
}

}  // namespace troupe::console
