#include "apps/console/progress.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cmath>

#include "apps/console/terminal.h"

namespace troupe {
namespace {

constexpr std::size_t recent_steps = 20;

bool is_score(const std::string& name) {
  return name.ends_with("/reward") || name.ends_with("/accuracy") || name.ends_with("/loss") || name.ends_with("/kl");
}

}  // namespace

std::string clock_time(double seconds) {
  const std::int64_t whole = std::llround(seconds);
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

std::string ProgressLine::after_step(std::int64_t step, const Metrics& metrics) {
  recent_.push_back({.seconds = metrics.at("time/step"), .tokens = metrics.at("tokens/trained")});
  if (recent_.size() > recent_steps) recent_.pop_front();
  Step sum{.seconds = 1e-9};
  for (const Step& recent : recent_)
    sum = {.seconds = sum.seconds + recent.seconds, .tokens = sum.tokens + recent.tokens};
  const double left = sum.seconds / static_cast<double>(recent_.size()) * static_cast<double>(steps_ - step);
  std::string score = "no reward";
  if (metrics.contains("reward/mean")) {
    score = fmt::format("reward {:.3f}", metrics.at("reward/mean"));
  } else if (metrics.contains("distill/kl")) {
    score = fmt::format("KL {:.3f}", metrics.at("distill/kl"));
  } else if (metrics.contains("policy/loss")) {
    score = fmt::format("loss {:.3f}", metrics.at("policy/loss"));
  }
  return fmt::format("step {}/{}  {}  {:.0f} tokens/s  {} left", step, steps_, score, sum.tokens / sum.seconds,
                     clock_time(left));
}

ProgressDisplay::ProgressDisplay(std::int64_t steps) : steps_(steps), redraws_(can_redraw()), line_(steps) {
  if (redraws_) show_status(fmt::format("step 0/{}", steps));
}

ProgressDisplay::~ProgressDisplay() {
  remove_status();
}

void ProgressDisplay::on_step(std::int64_t step, const Metrics& metrics, std::span<const TrainedSample> /*samples*/) {
  const std::string line = line_.after_step(step, metrics);
  const auto now = std::chrono::steady_clock::now();
  if (redraws_ && step < steps_) {
    show_status(line);
  } else if (step == first_step_ || step == steps_ || now - last_logged_ >= std::chrono::seconds(1)) {
    remove_status();
    spdlog::info(line);
    last_logged_ = now;
  }
}

void ProgressDisplay::on_evaluation(std::int64_t step, const Metrics& metrics) {
  std::string line = fmt::format("evaluation at step {}:", step);
  for (const auto& [name, value] : metrics) {
    if (is_score(name)) line += fmt::format("  {} {:.3f}", name, value);
  }
  spdlog::info(line);
}

void ProgressDisplay::on_warning(const std::string& text) {
  spdlog::warn(text);
}

void ProgressDisplay::on_rewind(std::int64_t step) {
  first_step_ = step + 1;
  line_ = ProgressLine(steps_);
  if (redraws_) show_status(fmt::format("step {}/{}", step, steps_));
}

std::string ProgressDisplay::finish(const TrainResult& result) const {
  remove_status();
  const Metrics& before = result.initial_evaluation;
  const std::int64_t step = result.evaluated_step;
  std::string lines;
  for (const auto& [name, value] : step > 0 ? result.latest_evaluation : before) {
    if (!is_score(name)) continue;
    lines += name + ":";
    if (before.contains(name)) lines += fmt::format(" {:.3f} before{}", before.at(name), step > 0 ? "," : "");
    lines += step > 0 ? fmt::format(" {:.3f} after step {}\n", value, step) : "\n";
  }
  return lines;
}

void ProgressDisplay::remove_status() const {
  if (redraws_) show_status("");
}

}  // namespace troupe
