#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "apps/console/group_view.h"
#include "apps/console/sample_list.h"
#include "apps/console/typed_input.h"

namespace troupe::console {
namespace {

/// The widths of the table's columns, which grow to fit and never shrink, so that scrolling does not shake them.
struct Widths {
  int step = 4;
  int row = 3;
  int verdict = 7;
  int answer = 6;
  int source = 0;  ///< Shown only once a sample has a source that the user named.

  void include(const SampleRow& sample) {
    step = std::max(step, static_cast<int>(std::to_string(sample.step).size()));
    row = std::max(row, static_cast<int>(std::to_string(sample.row).size()));
    verdict = std::clamp(Line(sample.verdict).width(), verdict, 16);
    answer = std::clamp(Line(sample.answer).width(), answer, 12);
    const bool is_named = !sample.source.empty() && sample.source != "train" && sample.source != "eval";
    if (is_named) source = std::clamp(Line(sample.source).width() + 2, std::max(source, 8), 14);
  }

  [[nodiscard]] Line heading() const {
    return Line(fmt::format("{:>{}} {:>{}}  #  REWARD  {:{}}  {:{}}  {:{}}RESPONSE", "STEP", step, "ROW", row,
                            "VERDICT", verdict, "ANSWER", answer, source > 0 ? "SOURCE" : "", source),
                faint);
  }

  [[nodiscard]] Line line(const SampleRow& sample) const {
    Line text(fmt::format("{:>{}} {:>{}} {:>2} ", sample.step, step, sample.row, row, sample.sample));
    text.add(fmt::format("{:>7}  ", reward_text(sample.reward)), strong);
    text.add(Line(sample.verdict, verdict_style(sample)).fit(verdict)).add("  ");
    text.add(Line(sample.answer).fit(answer)).add("  ");
    if (source > 0) text.add(Line(sample.source).fit(source - 2)).add("  ");
    return text.add(sample.opening);
  }
};

class SamplesView final : public View {
 public:
  explicit SamplesView(Attachment& run) : run_(run), group_(run) {}

  void refresh() override {
    if (shows_group_) {
      group_.refresh();
      return;
    }
    if (!run_.can_read() || !poll_.due(0.0)) return;
    const std::optional<SampleQuery> query = list_.wanted(2 * page_, poll_.due(1.0));
    if (!query) return;
    run_.records.ask(
        poll_, [query](RunLink& link) { return link.records().samples(*query); },
        [this, query](SamplePage page) { list_.take(*query, std::move(page)); });
  }

  Element draw(int width, int height) override {
    if (shows_group_) return group_.draw(width, height);
    Line title(evaluation_ ? "evaluation's samples" : "samples", strong);
    if (!filter_text_.empty()) title.add(" " + filter_text_, {.tone = Tone::accent});
    if (list_.follows() && is_live(run_.pulse.status.state)) title.add(" following", faint);
    return panel(title, [this](int columns, int rows) { return draw_table(columns, rows); });
  }

  void on_key(const Key& key) override {
    if (shows_group_) {
      shows_group_ = key != "escape" && key != "enter" && key != "backspace";
      group_.on_key(key);
    } else if (const std::optional<int> rows = scroll_distance(key, page_)) {
      list_.move(*rows);
      place_ = std::clamp(place_ + *rows, 0, page_);
    } else if (key == "enter" && !list_.rows().empty()) {
      list_.hold();
      group_.open(list_.rows()[list_.cursor()].offset, evaluation_);
      shows_group_ = true;
    } else if (key == "/") {
      run_.prompt = {.question = R"(Filter (step=10..20 reward<0.5 verdict=wrong "text"):)",
                     .accept = [this](const std::string& text) { filter(text); },
                     .typed = filter_text_};
    } else if (key == "v") {
      evaluation_ = !evaluation_;
      filter(filter_text_);
    } else if (key == "escape" && !filter_text_.empty()) {
      filter("");
    }
  }

  [[nodiscard]] std::vector<KeyHint> hints() const override {
    if (shows_group_) return group_.hints();
    return {{"↑↓", "move"},
            {"Enter", "compare group"},
            {"/", "filter"},
            {"v", evaluation_ ? "training" : "evaluation"},
            filter_text_.empty() ? KeyHint{"End", "follow"} : KeyHint{"Esc", "show all"}};
  }

 private:
  void filter(const std::string& text) {
    SampleFilter parsed = parse_filter(text);
    parsed.evaluation = evaluation_;
    list_ = SampleList(parsed);
    filter_text_ = text;
  }

  [[nodiscard]] std::string absence() const {
    if (list_.is_searching()) return "Searching…";
    if (!filter_text_.empty()) return "No sample matches the filter.";
    if (evaluation_) return "No evaluation has recorded a response. One needs data.eval.";
    if (run_.history && run_.history->last_step > 0) {
      return "This run records no samples. A run with rewards does, unless run.log_samples is none.";
    }
    return "No samples yet.";
  }

  Element draw_table(int width, int height) {
    const std::vector<SampleRow>& rows = list_.rows();
    if (rows.empty()) return note(why_nothing(run_, poll_, absence()));
    page_ = std::max(1, height - 1);
    const int count = static_cast<int>(rows.size());
    const int top = std::clamp(list_.cursor() - std::min(place_, page_ - 1), 0, std::max(0, count - page_));
    const int end = std::min(count, top + page_);
    place_ = list_.cursor() - top;
    for (int i = top; i < end; ++i) widths_.include(rows[i]);
    Lines lines = {widths_.heading()};
    for (int i = top; i < end; ++i) {
      lines.push_back(widths_.line(rows[i]));
      if (i == list_.cursor()) lines.back().fit(width).restyle(selected);
    }
    return show(std::move(lines));
  }

  Attachment& run_;
  Poll poll_;
  SampleList list_;
  std::string filter_text_;
  bool evaluation_ = false;
  Widths widths_;
  int page_ = 20;
  int place_ = 0;  ///< The cursor's line on the screen.
  GroupView group_;
  bool shows_group_ = false;
};

}  // namespace

std::unique_ptr<View> samples_view(Attachment& run) {
  return std::make_unique<SamplesView>(run);
}

}  // namespace troupe::console
