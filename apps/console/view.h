#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "apps/console/attachment.h"
#include "apps/console/elements.h"

namespace troupe::console {

/// A typed character, or one of: up, down, left, right, page up, page down, home, end, enter, escape, backspace, tab,
/// shift tab and ctrl-u.
using Key = std::string;

struct KeyHint {
  const char* keys;
  const char* effect;
};

/// What fills the screen between the heading and the bottom line.
class View {
 public:
  virtual ~View() = default;

  virtual Element draw(int width, int height) = 0;

  /// Requests the data that the view will need. Called many times a second while the view is shown.
  virtual void refresh() {}

  /// Gets the keys that mean nothing to the console as a whole.
  virtual void on_key(const Key& /*key*/) {}

  [[nodiscard]] virtual std::vector<KeyHint> hints() const = 0;
};

std::unique_ptr<View> overview(Attachment& run);
std::unique_ptr<View> timeline_view(Attachment& run);
std::unique_ptr<View> samples_view(Attachment& run);
std::unique_ptr<View> logs_view(Attachment& run);
std::unique_ptr<View> workers_view(Attachment& run);
std::unique_ptr<View> metrics_view(Attachment& run);
std::unique_ptr<View> help_view();

/// How many lines a key scrolls down. Home and End go further than any list.
std::optional<int> scroll_distance(const Key& key, int page);

/// The scroll position in a text that is taller than its window.
class Scroll {
 public:
  void on_key(const Key& key);

  /// The visible lines. The last one says how many more there are.
  Lines window(const Lines& lines, int height);

 private:
  int top_ = 0;
  int height_ = 1;
};

/// The part of a list around the chosen name, which is highlighted.
Element show_choices(const std::vector<std::string>& names, int chosen, int width, int height);

/// The message for an empty view: why the records could not be read, or else `absence`.
std::string why_nothing(const Attachment& run, const Poll& poll, const std::string& absence);

}  // namespace troupe::console
