#include <array>

#include "apps/console/view.h"

namespace troupe::console {
namespace {

/// An entry without keys is a heading.
constexpr auto entries = std::to_array<KeyHint>({
    {nullptr, "Everywhere"},
    {"1-6  Tab", "overview, timeline, samples, logs, workers, metrics"},
    {"↑↓ PgUp PgDn", "scroll; also k, j and Space"},
    {"Home End", "go to the oldest; follow the newest; also g and G"},
    {"q  Ctrl-C", "leave the console; the run goes on"},
    {nullptr, "Commands, which are recorded in orders.jsonl"},
    {"p  r", "pause after this step; resume"},
    {"c  C", "save a checkpoint; save a named one, never rotated out"},
    {"e", "evaluate the newest weights"},
    {"l", "change the policy's learning rate"},
    {"s", "save and stop the run, once you have confirmed it"},
    {nullptr, "Samples"},
    {"/", R"(filter: step=10..20 reward<0.5 verdict=wrong source=a "text")"},
    {"v", "show evaluation's responses, or training's again"},
    {"Enter  Esc", "compare the responses of a group; go back"},
    {"←→  o", "show the group's other responses; show its whole prompt"},
    {"t", "colour tokens by version, by log-probability, or not at all"},
    {nullptr, "Timeline and logs"},
    {"←→  + -", "move in time, or to another worker's log; zoom in and out"},
});

class HelpView final : public View {
 public:
  Element draw(int /*width*/, int /*height*/) override {
    return panel(Line("keys", strong), [this](int columns, int rows) {
      constexpr int key_width = 14;
      Lines lines;
      for (const KeyHint& entry : entries) {
        if (entry.keys == nullptr) {
          if (!lines.empty() && rows > std::ssize(entries) + 2) lines.emplace_back();
          lines.emplace_back(entry.effect, strong);
        } else {
          Line line(entry.keys, {.tone = Tone::accent});
          append(lines, line.fit(key_width - 1).add(" ").add(entry.effect).wrapped(columns, key_width));
        }
      }
      return show(scroll_.window(lines, rows));
    });
  }

  void on_key(const Key& key) override { scroll_.on_key(key); }
  [[nodiscard]] std::vector<KeyHint> hints() const override { return {{"Esc", "back"}}; }

 private:
  Scroll scroll_;
};

}  // namespace

std::unique_ptr<View> help_view() {
  return std::make_unique<HelpView>();
}

}  // namespace troupe::console
