#pragma once

#include <memory>
#include <vector>

#include "apps/console/view.h"

namespace troupe::console {

/// The whole screen: the heading, one of the views and the bottom line, with the keys that work in all of them.
class Frame {
 public:
  explicit Frame(Attachment& run);

  Element draw(int width, int height);
  void refresh() { shown().refresh(); }
  void on_key(const Key& key);

  [[nodiscard]] bool is_closed() const { return closed_; }

 private:
  [[nodiscard]] View& shown() const { return shows_help_ ? *help_ : *views_[current_]; }
  [[nodiscard]] Line heading(int width) const;
  [[nodiscard]] Lines bottom(int width) const;
  void answer_prompt(const Key& key);
  bool give_command(const Key& key);

  Attachment& run_;
  std::vector<std::unique_ptr<View>> views_;
  std::unique_ptr<View> help_ = help_view();
  std::size_t current_ = 0;
  bool shows_help_ = false;
  bool closed_ = false;
};

}  // namespace troupe::console
