#include "apps/console/chart.h"

#include <ftxui/dom/canvas.hpp>

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

namespace troupe::console {
namespace {

/// A braille character has 2 x 4 dots.
constexpr int dots_across = 2;
constexpr int dots_down = 4;
constexpr int axis_width = 6;
constexpr int least_height_for_steps = 6;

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

Element plot(const Series& series, std::int64_t last_step, Tone tone, int width, int height) {
  const bool shows_steps = height >= least_height_for_steps;
  const int rows = height - (shows_steps ? 1 : 0);
  const int columns = std::max(1, width - axis_width - 1);
  const auto means = column_means(series, std::max(1.0, static_cast<double>(last_step)), columns * dots_across);
  if (means.empty()) return note("nothing yet");
  const auto [least, most] = std::ranges::minmax_element(means, {}, [](const auto& point) { return point.second; });
  const double low = least->second;
  const double high = most->second;

  ftxui::Canvas canvas(columns * dots_across, rows * dots_down);
  const auto height_of = [&](double value) {
    return high > low ? dot((high - value) / (high - low), rows * dots_down) : rows / 2 * dots_down + 1;
  };
  std::pair<int, double> before = *means.begin();
  for (const auto& [column, value] : means) {
    canvas.DrawPointLine(before.first, height_of(before.second), column, height_of(value), colour_of(tone));
    before = {column, value};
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

Element chart(const std::string& title, const Series& series, std::int64_t last_step, Tone tone) {
  Line heading(title, strong);
  if (series.count > 0) heading.add(" " + short_number(series.last), {.tone = tone, .bold = true});
  return panel(heading, [=](int width, int height) { return plot(series, last_step, tone, width, height); });
}

}  // namespace troupe::console
