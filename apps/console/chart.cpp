#include "apps/console/chart.h"

#include <ftxui/dom/canvas.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <utility>

namespace troupe::console {
namespace {

/// A braille character has 2 x 4 dots.
constexpr int dots_across = 2;
constexpr int dots_down = 4;
constexpr int axis_width = 6;
constexpr int least_height_for_steps = 6;

constexpr std::array run_tones{Tone::good, Tone::accent, Tone::second, Tone::warning, Tone::third, Tone::bad};

struct Curve {
  Series series;
  Tone tone;
};

std::vector<const Attachment*> all_runs(const Attachment& run) {
  std::vector runs{&run};
  for (const auto& other : run.others) runs.push_back(other.get());
  return runs;
}

const Series* series_in(const Attachment& run, const std::string& metric) {
  return run.history && run.history->series.contains(metric) ? &run.history->series.at(metric) : nullptr;
}

int dot(double share, int dots) {
  return std::isfinite(share) ? static_cast<int>(std::lround(std::clamp(share, 0.0, 1.0) * (dots - 1))) : dots / 2;
}

/// The mean value in each column of dots that has any.
std::map<int, double> column_means(const Series& series, double last_step, int columns) {
  std::map<int, double> means;
  std::map<int, int> counts;
  for (std::size_t i = 0; i < std::min(series.steps.size(), series.values.size()); ++i) {
    const int column = dot(series.steps[i] / last_step, columns);
    double& mean = means[column];
    mean += (series.values[i] - mean) / ++counts[column];
  }
  return means;
}

Element plot(const std::vector<Curve>& curves, std::int64_t last_step, int width, int height) {
  const bool shows_steps = height >= least_height_for_steps;
  const int rows = height - (shows_steps ? 1 : 0);
  const int columns = std::max(1, width - axis_width - 1);
  std::vector<std::pair<std::map<int, double>, Tone>> lines;
  double low = std::numeric_limits<double>::infinity();
  double high = -low;
  for (const auto& [series, tone] : curves) {
    lines.emplace_back(column_means(series, std::max(1.0, static_cast<double>(last_step)), columns * dots_across),
                       tone);
    for (const auto& [column, value] : lines.back().first) {
      low = std::min(low, value);
      high = std::max(high, value);
    }
  }
  if (low > high) return note("nothing yet");

  ftxui::Canvas canvas(columns * dots_across, rows * dots_down);
  const auto height_of = [&](double value) {
    return high > low ? dot((high - value) / (high - low), rows * dots_down) : rows / 2 * dots_down + 1;
  };
  for (const auto& [means, tone] : lines) {
    if (means.empty()) continue;
    std::pair<int, double> before = *means.begin();
    for (const auto& [column, value] : means) {
      canvas.DrawPointLine(before.first, height_of(before.second), column, height_of(value), colour_of(tone));
      before = {column, value};
    }
  }

  Lines labels(rows);
  const auto label = [](double value) {
    std::string text = short_number(value);
    if (text.size() > axis_width && text.find("e-0") != std::string::npos) text.erase(text.find("e-0") + 2, 1);
    return Line().fit(axis_width - static_cast<int>(text.size())).add(text, faint);
  };
  if (high > low) labels.back() = label(low);
  labels[high > low ? 0 : rows / 2] = label(high);
  Element picture = ftxui::hbox({with_width(show(labels), axis_width + 1), ftxui::canvas(std::move(canvas))});
  if (!shows_steps) return picture;
  const Line first = Line().fit(axis_width + 1).add("0", faint);
  return ftxui::vbox({picture, show({spread(first, Line("step " + std::to_string(last_step), faint), width)})});
}

}  // namespace

Element chart(const std::string& title, const Attachment& run, const std::string& metric, Tone tone) {
  Line heading(title, strong);
  std::vector<Curve> curves;
  std::int64_t last_step = 0;
  std::size_t index = 0;
  for (const Attachment* each : all_runs(run)) {
    const Tone own = run.others.empty() ? tone : run_tones.at(index++ % run_tones.size());
    const Series* series = series_in(*each, metric);
    // A dash keeps the values in the legend's order.
    heading.add(series != nullptr ? " " + short_number(series->last) : " -", {.tone = own, .bold = true});
    if (series == nullptr) continue;
    curves.push_back({.series = *series, .tone = own});
    last_step = std::max(last_step, each->history.value().last_step);
  }
  return panel(heading, [=](int width, int height) { return plot(curves, last_step, width, height); });
}

Lines legend(const Attachment& run, int width) {
  if (run.others.empty()) return {};
  Line line;
  std::size_t index = 0;
  for (const Attachment* each : all_runs(run)) {
    line.add(" ━ " + each->name + " ", {.tone = run_tones.at(index++ % run_tones.size()), .bold = true});
    line.add("step " + std::to_string(each->pulse.status.step) + " ", faint);
  }
  return line.wrapped(width, 1);
}

bool has_series(const Attachment& run, const std::string& metric) {
  return std::ranges::any_of(all_runs(run),
                             [&](const Attachment* each) { return series_in(*each, metric) != nullptr; });
}

}  // namespace troupe::console
