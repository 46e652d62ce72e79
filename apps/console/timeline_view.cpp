#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <span>
#include <tuple>
#include <utility>

#include "apps/console/view.h"

namespace troupe::console {
namespace {

constexpr int lane_name_width = 13;
constexpr std::array zooms = {1, 2, 5, 10, 30, 60};  ///< Seconds in a column.
constexpr std::array blocks = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};

struct LaneKind {
  std::string_view name;
  Tone tone;
};

constexpr auto lane_kinds = std::to_array<LaneKind>({{role::generator, Tone::accent},
                                                     {role::teacher, Tone::third},
                                                     {role::reward, Tone::second},
                                                     {role::critic, Tone::third},
                                                     {role::policy, Tone::good},
                                                     {Timeline::sync_lane, Tone::warning},
                                                     {Timeline::checkpoint_lane, Tone::warning}});

const LaneKind* kind_of(const std::string& lane) {
  return std::ranges::find_if(lane_kinds, [&](const LaneKind& kind) { return lane.starts_with(kind.name); });
}

bool is_worker_lane(const std::string& lane) {
  return !lane.empty() && lane.back() >= '0' && lane.back() <= '9';
}

/// The seconds that the columns show: `count` of them, each `zoom` long, from `first`.
struct Columns {
  int first = 0;
  int count = 0;
  int zoom = 1;

  template <class Value>
  [[nodiscard]] std::span<const Value> of(const std::vector<Value>& seconds, int column) const {
    const auto begin = std::min<std::size_t>(seconds.size(), first + column * zoom);
    return std::span(seconds).subspan(begin, std::min<std::size_t>(zoom, seconds.size() - begin));
  }
};

/// One of the `rows` that make a lane, counted from the bottom.
Line lane_row(const std::vector<std::uint8_t>& lane, const Columns& columns, int row, int rows, Tone tone) {
  Line line;
  for (int column = 0; column < columns.count; ++column) {
    const std::span<const std::uint8_t> seconds = columns.of(lane, column);
    double share = 0.0;
    for (const std::uint8_t entry : seconds) {
      share += entry <= 100 ? entry / 100.0 / static_cast<double>(seconds.size()) : 0.0;
    }
    const int eighths = static_cast<int>(std::lround(8 * rows * share));
    if (std::ranges::count(seconds, Timeline::down) > 0) {
      line.add(row == 0 ? "x" : " ", {.tone = Tone::bad});
    } else if (eighths == 0 && row == 0) {
      line.add(std::ranges::count(seconds, Timeline::paused) > 0 ? "=" : "·", faint);
    } else {
      line.add(blocks.at(std::clamp(eighths - 8 * row, 0, 8)), {.tone = tone});
    }
  }
  return line;
}

Line step_axis(const Timeline& timeline, const Columns& columns) {
  Line line;
  std::int64_t labelled = -1;
  for (int column = 0; column < columns.count; ++column) {
    const std::span<const std::int64_t> steps = columns.of(timeline.steps, column);
    if (steps.empty() || column < line.width() || steps.back() == labelled) continue;
    labelled = steps.back();
    const std::string label = fmt::format("╵{}", labelled);
    if (column + Line(label).width() > columns.count && column > 0) break;
    line.fit(column).add(label, faint);
    line.fit(std::min(line.width() + 3, std::max(line.width(), columns.count)));
  }
  return Line("step", faint).fit(lane_name_width).add(line);
}

Lines histogram(const std::vector<std::int64_t>& tokens, int width, int height) {
  const int ages = static_cast<int>(tokens.size());
  const int in_row = (ages + height - 1) / height;
  const double total = std::max(1.0, std::accumulate(tokens.begin(), tokens.end(), 0.0));
  Lines lines;
  for (int first = 0; first < ages; first += in_row) {
    const int end = std::min(ages, first + in_row);
    const double count = std::accumulate(tokens.begin() + first, tokens.begin() + end, 0.0);
    const std::string label = end - first > 1 ? fmt::format("{}-{}", first, end - 1) : std::to_string(first);
    lines.push_back(Line(fmt::format("{:>5} ", label))
                        .add(bar(count / total, std::max(1, width - 21), Tone::accent))
                        .add(fmt::format(" {:5.1f}%", 100 * count / total))
                        .add(fmt::format(" {:>7}", short_number(count)), faint));
  }
  return lines;
}

class TimelineView final : public View {
 public:
  explicit TimelineView(Attachment& run) : run_(run) {}

  void refresh() override {
    if (!run_.can_read() || !poll_.due(1.0)) return;
    run_.status.ask(
        poll_, [](RunLink& link) { return link.timeline(); },
        [this](Timeline latest) {
          if (back_ > 0) back_ += static_cast<int>(std::ssize(latest.steps) - std::ssize(timeline_.steps));
          timeline_ = std::move(latest);
        });
  }

  Element draw(int /*width*/, int height) override {
    Line title = Line("timeline", strong).add(fmt::format(" {} s a column", zooms.at(zoom_)), faint);
    if (back_ > 0) title.add(fmt::format(", until {} s before the end", back_), faint);
    ftxui::Elements parts = {panel(title, [this](int columns, int rows) { return draw_lanes(columns, rows); })};
    if (const int ages = static_cast<int>(timeline_.staleness.size()); ages > 0) {
      const auto draw_ages = [this](int columns, int rows) {
        return show(histogram(timeline_.staleness, columns, rows));
      };
      const Line heading = Line("staleness", strong).add(" of trained tokens, in versions", faint);
      parts.push_back(with_height(panel(heading, draw_ages), std::min(ages + 2, std::max(3, height / 3))));
    }
    return ftxui::vbox(std::move(parts));
  }

  void on_key(const Key& key) override {
    if (key == "-") zoom_ = std::min(zoom_ + 1, zooms.size() - 1);
    if ((key == "+" || key == "=") && zoom_ > 0) --zoom_;
    if (key == "left") back_ += 10 * zooms.at(zoom_);
    if (key == "right") back_ = std::max(0, back_ - 10 * zooms.at(zoom_));
    if (key == "home") back_ = static_cast<int>(timeline_.steps.size());
    if (key == "end") back_ = 0;
  }

  [[nodiscard]] std::vector<KeyHint> hints() const override {
    return {{"←→", "earlier, later"}, {"+ -", "zoom"}, {"End", "follow"}};
  }

 private:
  /// One lane per worker if all of them fit, and otherwise one per role.
  [[nodiscard]] std::vector<std::string> lane_names(int room) const {
    std::vector<std::string> names;
    for (const auto& [name, lane] : timeline_.lanes) {
      if (std::cmp_less_equal(timeline_.lanes.size(), room) || !is_worker_lane(name)) names.push_back(name);
    }
    std::ranges::stable_sort(names, {}, kind_of);
    return names;
  }

  Element draw_lanes(int width, int height) {
    const std::vector<std::string> names = lane_names(height - 2);
    if (names.empty()) return note(why_nothing(run_, poll_, "The timeline starts after the run's first second."));
    const int zoom = zooms.at(zoom_);
    const int seconds = static_cast<int>(timeline_.steps.size());
    const int count = std::min(std::max(1, width - lane_name_width), (seconds + zoom - 1) / zoom);
    back_ = std::clamp(back_, 0, std::max(0, seconds - count * zoom));
    const int first = (std::max(0, seconds - back_ - count * zoom) + zoom - 1) / zoom * zoom;
    const Columns columns{.first = first, .count = count, .zoom = zoom};

    const int room = std::max(1, (height - 2) / static_cast<int>(names.size()));
    const int rows = std::clamp(room - 1, 1, 4);
    Lines lines;
    for (const std::string& name : names) {
      const Tone tone = kind_of(name) == lane_kinds.end() ? Tone::plain : kind_of(name)->tone;
      if (room > rows && !lines.empty()) lines.emplace_back();
      for (int row = rows - 1; row >= 0; --row) {
        Line label(row == 0 ? name : "", is_worker_lane(name) ? Style{} : strong);
        lines.push_back(label.fit(lane_name_width).add(lane_row(timeline_.lanes.at(name), columns, row, rows, tone)));
      }
    }
    lines.push_back(step_axis(timeline_, columns));
    const Line legend("▂▅█ share of the time at work   · waiting   = paused   x down", faint);
    return ftxui::vbox({show(std::move(lines)), ftxui::filler(), show({Line().fit(lane_name_width).add(legend)})});
  }

  Attachment& run_;
  Poll poll_;
  Timeline timeline_;
  std::size_t zoom_ = 0;
  int back_ = 0;  ///< Seconds hidden at the right.
};

}  // namespace

std::unique_ptr<View> timeline_view(Attachment& run) {
  return std::make_unique<TimelineView>(run);
}

}  // namespace troupe::console
