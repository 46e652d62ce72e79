#pragma once

#include <functional>
#include <optional>
#include <string>

#include "apps/console/channel.h"
#include "apps/console/text.h"

namespace troupe::console {

/// A question in the bottom line.
struct Prompt {
  std::string question;
  std::function<void(const std::string&)> accept;  ///< May throw InputError, and the prompt then stays.
  bool is_yes_or_no = false;
  std::string typed;
};

/// What the console knows of its run, which the views share. For the screen's thread.
class Attachment {
 public:
  /// Takes the first look itself, so that a run which cannot be reached is an error before the screen changes.
  /// Records have their own link, so that a frozen run's folder can still be read.
  Attachment(std::string run, RunLink status_link, RunLink records_link);

  /// Asks what is due and takes in what has come. Returns whether the screen should be drawn again.
  bool refresh();

  void send(const Command& command);
  [[nodiscard]] bool is_sending() const { return unanswered_commands_ > 0; }

  /// Shows `text` in the bottom line for a while.
  void tell(const std::string& text, Tone tone);

  /// A run that is known only by its address takes its records with it.
  [[nodiscard]] bool can_read() const;

  /// Why what is shown may be out of date, if it is.
  [[nodiscard]] const std::string& problem() const;

  std::string name;
  bool has_folder;
  Pulse pulse;
  std::optional<History> history;
  std::optional<Line> notice;
  std::optional<Prompt> prompt;
  Channel status;
  Channel records;

 private:
  Poll pulse_poll_;
  Poll history_poll_;
  Poll command_poll_;
  int unanswered_commands_ = 0;
  Stopwatch notice_age_;
};

}  // namespace troupe::console
