#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "apps/console/chart.h"
#include "apps/console/view.h"
#include "pipelines/monitor/diagnosis.h"

namespace troupe::console {
namespace {

struct ChartKind {
  const char* metric;
  const char* title;
  Tone tone;
};

/// The overview shows the first few of these metrics that a run has, so a run without rewards shows its losses.
constexpr auto chart_kinds = std::to_array<ChartKind>({
    {"reward/mean", "reward", Tone::good},
    {"eval/reward", "evaluation", Tone::good},
    {"distill/kl", "KL to teacher", Tone::good},
    {"eval/kl", "evaluation KL", Tone::good},
    {"response/length_mean", "length", Tone::accent},
    {"policy/entropy", "entropy", Tone::second},
    {"offpolicy/logprob_gap", "log-prob gap", Tone::warning},
    {History::token_rate, "tokens/s", Tone::accent},
    {"policy/loss", "loss", Tone::good},
    {"eval/loss", "evaluation loss", Tone::good},
    {"dpo/accuracy", "accuracy", Tone::accent},
    {"reward_model/accuracy", "accuracy", Tone::accent},
    {"policy/grad_norm", "gradient norm", Tone::warning},
    {"policy/lr", "learning rate", Tone::third},
    {"policy/kl", "KL", Tone::second},
    {"critic/loss", "critic loss", Tone::third},
    {"policy/clip_fraction", "clipped", Tone::warning},
});

std::vector<ChartKind> charts_of(const Attachment& run) {
  std::vector<ChartKind> kinds;
  for (const ChartKind& kind : chart_kinds) {
    if (has_series(run, kind.metric)) kinds.push_back(kind);
  }
  if (!has_series(run, "reward/mean") && !has_series(run, "distill/kl")) {
    std::ranges::stable_partition(kinds,
                                  [](const ChartKind& kind) { return std::string(kind.metric).ends_with("/loss"); });
  }
  return kinds;
}

Element draw_charts(const Attachment& run, int width, int height) {
  const std::vector<ChartKind> kinds = charts_of(run);
  if (kinds.empty()) return note("The charts start with the first step.");
  const int most_columns = std::clamp(width / 26, 1, width >= 180 ? 4 : 3);
  const int most_rows = std::clamp(height / 3, 1, height >= 30 ? 3 : 2);
  const int count = std::min(static_cast<int>(kinds.size()), most_rows * most_columns);
  const int rows = (count + most_columns - 1) / most_columns;
  std::vector<ftxui::Elements> grid(rows);
  for (int i = 0; i < count; ++i) {
    const ChartKind& kind = kinds[i];
    grid[i * rows / count].push_back(chart(kind.title, run, kind.metric, kind.tone));
  }
  ftxui::Elements strips;
  for (ftxui::Elements& row : grid) strips.push_back(ftxui::hbox(std::move(row)) | ftxui::yflex);
  return ftxui::vbox(std::move(strips));
}

/// The totals over a role's workers. `shown` is a worker that is not running, if there is one.
struct RoleSum {
  WorkerStatus shown;
  int workers = 0;
  int in_state = 0;
  std::int64_t pending = 0;
  std::int64_t oldest = -1;
  std::int64_t newest = -1;
  double busy = 0.0;
};

std::vector<RoleSum> sum_roles(const Pulse& pulse) {
  std::vector<RoleSum> sums;
  for (std::size_t i = 0; i < pulse.status.workers.size(); ++i) {
    const WorkerStatus& worker = pulse.status.workers[i];
    auto sum = std::ranges::find(sums, worker.role, [](const RoleSum& known) { return known.shown.role; });
    if (sum == sums.end()) sum = sums.insert(sum, RoleSum{.shown = worker});
    if (sum->shown.state == "running" && worker.state != "running") {
      sum->shown = worker;
      sum->in_state = 0;
    }
    ++sum->workers;
    sum->in_state += worker.state == sum->shown.state ? 1 : 0;
    sum->pending += worker.work.pending;
    sum->busy += i < pulse.busy.size() ? pulse.busy[i] : 0.0;
    if (const std::int64_t version = worker.work.version; version >= 0 && worker.state == "running") {
      sum->oldest = sum->oldest < 0 ? version : std::min(sum->oldest, version);
      sum->newest = std::max(sum->newest, version);
    }
  }
  return sums;
}

Lines role_cells(const RoleSum& sum, int bar_width) {
  const WorkerStatus& worker = sum.shown;
  const bool runs = worker.state == "running";
  const bool is_trouble = worker.state == "unresponsive" || worker.state == "restarting";
  Lines cells = {Line(worker.role, strong).add(sum.workers > 1 ? fmt::format(" ×{}", sum.workers) : "")};
  cells.emplace_back((sum.in_state < sum.workers ? fmt::format("{} ", sum.in_state) : "") + worker.state,
                     Style{.tone = is_trouble ? Tone::bad
                                   : runs     ? Tone::good
                                              : Tone::faint});
  Line& version = cells.emplace_back();
  if (sum.oldest >= 0) version.add("v", faint).add(std::to_string(sum.oldest));
  if (sum.newest > sum.oldest) version.add(fmt::format("+{}", sum.newest - sum.oldest));
  cells.push_back(runs ? Line("queue ", faint).add(fmt::format("{:<3}", sum.pending)) : Line());
  const double busy = sum.busy / sum.workers;
  const bool computes = worker.role != role::controller && worker.role != role::broadcaster;
  Line& share = cells.emplace_back();
  if (computes)
    share = bar(busy, bar_width, Tone::accent).add(fmt::format(" {:3.0f}%", 100 * busy)).add(" busy", faint);
  Line& doing = cells.emplace_back(runs ? worker.work.activity : "");
  if (runs && worker.work.seconds >= 2.0) doing.add(fmt::format(", {:.0f} s", worker.work.seconds), faint);
  return cells;
}

Element draw_pipeline(const std::vector<RoleSum>& sums, int width) {
  std::vector<Lines> rows;
  rows.reserve(sums.size());
  for (const RoleSum& sum : sums) rows.push_back(role_cells(sum, width >= 90 ? 12 : 6));
  Lines lines(rows.size());
  for (std::size_t column = 0; column < rows.front().size(); ++column) {
    int widest = 0;
    for (const Lines& row : rows) widest = std::max(widest, row[column].width());
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const bool is_last = column + 1 == rows[i].size();
      // A role with no busy percentage gives that column's space to its last cell.
      const bool gives_way = column + 2 == rows[i].size() && rows[i][column].width() == 0;
      lines[i].add(is_last || gives_way || widest == 0 ? rows[i][column] : rows[i][column].fit(widest + 2));
    }
  }
  return show(std::move(lines));
}

Lines diagnostics(const Attachment& run, int width) {
  Lines lines;
  const auto say = [&](const char* sign, const std::string& text, Style style) {
    if (!text.empty()) append(lines, Line(sign, style).add(text, style).wrapped(width, 3));
  };
  const RunStatus& status = run.pulse.status;
  say(" ✗ ", status.failure, {.tone = Tone::bad, .bold = true});
  say(" ✗ ", status.stall, {.tone = Tone::bad, .bold = true});
  say(" ✗ ", run.problem(), {.tone = Tone::bad});
  if (!run.history) return lines;
  if (status.failure.empty() && status.stall.empty()) say(" » ", bottleneck(run.pulse, *run.history), strong);
  for (const std::string& warning : training_warnings(*run.history)) say(" ! ", warning, {.tone = Tone::warning});
  return lines;
}

class Overview final : public View {
 public:
  explicit Overview(Attachment& run) : run_(run) {}

  Element draw(int width, int /*height*/) override {
    ftxui::Elements parts = {fitted([this](int columns, int rows) {
      return run_.history ? draw_charts(run_, columns, rows) : note(why_nothing(run_, {}, ""));
    })};
    parts.push_back(show(legend(run_, width)));
    if (const std::vector<RoleSum> sums = sum_roles(run_.pulse); !sums.empty()) {
      const auto draw_roles = [sums](int columns, int /*rows*/) { return draw_pipeline(sums, columns); };
      parts.push_back(with_height(panel(Line("pipeline", strong), draw_roles), static_cast<int>(sums.size()) + 2));
    }
    parts.push_back(show(diagnostics(run_, width - 1)));
    return ftxui::vbox(std::move(parts));
  }

  [[nodiscard]] std::vector<KeyHint> hints() const override {
    const std::string& state = run_.pulse.status.state;
    if (!is_live(state)) return {{"1-6", "views"}};
    return {state == "paused" ? KeyHint{"r", "resume"} : KeyHint{"p", "pause"},
            {"c", "checkpoint"},
            {"e", "evaluate"},
            {"l", "learning rate"},
            {"s", "stop"}};
  }

 private:
  Attachment& run_;
};

}  // namespace

std::unique_ptr<View> overview(Attachment& run) {
  return std::make_unique<Overview>(run);
}

}  // namespace troupe::console
