#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "pipelines/monitor/monitor_client.h"
#include "pipelines/monitor/run_state.h"

namespace troupe {

/// A run as a command names it: by its folder, where it may be live or finished, or by its address. For one thread.
class RunLink {
 public:
  /// Throws InputError.
  RunLink(const std::string& run, const std::optional<std::string>& keys_file);

  /// Follows a folder's run through its end and any restart. Throws if an address has never answered.
  Pulse look();

  /// As of the last look. Throws NoAnswer.
  Timeline timeline();

  /// A run that is not live refuses. Throws NoAnswer.
  CommandReply command(const Command& command);

  RunRecords& records() { return folder_records_ ? *folder_records_ : *client_; }
  [[nodiscard]] bool has_folder() const { return folder_records_ != nullptr; }

  /// Empty if the run was not listening at the last look.
  [[nodiscard]] const std::string& address() const { return address_; }

 private:
  Pulse look_at_address();
  Pulse look_in_folder();
  Pulse saved_pulse();
  void disconnect();

  std::filesystem::path folder_;
  std::optional<RunKeys> given_keys_;
  std::unique_ptr<RunRecords> folder_records_;
  std::unique_ptr<MonitorClient> client_;
  std::string address_;
  std::int64_t pid_ = 0;
  std::optional<Pulse> last_;
};

}  // namespace troupe
