#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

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

/// The console's state for its run, shared by the views. Use it only on the UI thread.
class Attachment {
 public:
  /// Reads the first status synchronously, so that an unreachable run is an error before the screen is taken over.
  /// Records have their own link, so that a hung run's folder can still be read.
  Attachment(std::string run, RunLink status_link, RunLink records_link);

  /// Sends the polls that are due and handles their replies. Returns whether the screen should be redrawn.
  bool refresh();

  /// Has the histories of this run and the others include that metric.
  void watch(const std::string& metric);

  void send(const Command& command);
  [[nodiscard]] bool is_sending() const { return unanswered_commands_ > 0; }

  /// Shows `text` in the bottom line for a while.
  void tell(const std::string& text, Tone tone);

  /// Whether records can be read. Without its folder, a run's records are available only while it is live.
  [[nodiscard]] bool can_read() const;

  /// Why the display may be out of date. Empty if it is current.
  [[nodiscard]] const std::string& problem() const;

  std::string name;
  bool has_folder;
  Pulse pulse;
  std::optional<History> history;
  /// Further runs, of which only the curves are shown.
  std::vector<std::unique_ptr<Attachment>> others;
  std::optional<Line> notice;
  std::optional<Prompt> prompt;
  Channel status;
  Channel records;

 private:
  std::string watched_;
  std::string asked_;  ///< The metric of the last request for the history.
  Poll pulse_poll_;
  Poll history_poll_;
  Poll command_poll_;
  int unanswered_commands_ = 0;
  Stopwatch notice_age_;
};

}  // namespace troupe::console
