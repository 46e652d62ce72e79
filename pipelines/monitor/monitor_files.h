#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "messages/monitoring.h"

/// The monitor's files in a run folder. A missing one reads as nothing, and a damaged one throws InputError.
namespace troupe {

namespace monitor_file {
inline constexpr const char* address = "monitor.json";
inline constexpr const char* status = "status.json";
inline constexpr const char* timeline = "timeline.json";
inline constexpr const char* commands = "orders.jsonl";
}  // namespace monitor_file

struct MonitorAddress {
  std::string address;
  std::string host;
  std::int64_t pid = 0;
  bool encrypted = false;
};

/// Publishes the address while it lives. The file is locked, and the system unlocks it if the process dies.
class AddressFile {
 public:
  AddressFile(const std::filesystem::path& folder, const MonitorAddress& address);
  ~AddressFile();
  AddressFile(const AddressFile&) = delete;
  AddressFile& operator=(const AddressFile&) = delete;

  /// Renews the file's time, which is a sign of life to hosts that cannot see the lock.
  void touch() const;

 private:
  std::filesystem::path path_;
  int descriptor_ = -1;
};

struct FoundAddress {
  MonitorAddress monitor;
  std::optional<bool> locked;  ///< Unknown where the file system has no locks.
  double age_seconds = 0.0;
};

std::optional<FoundAddress> read_address(const std::filesystem::path& folder);

/// Whether the run that published the address is gone.
bool is_dead(const FoundAddress& found);

/// One line, which is also what `troupe status --json` prints.
std::string status_json(const Pulse& pulse, const std::string& address = "");
std::optional<Pulse> read_status(const std::filesystem::path& folder);

std::string timeline_json(const Timeline& timeline);
Timeline read_timeline(const std::filesystem::path& folder);

/// As `troupe control` spells it.
const char* action_name(Action action);

/// Appends the command to the folder's orders.jsonl. Throws std::system_error.
void record_command(const std::filesystem::path& folder, std::int64_t step, const Command& command,
                    const CommandReply& reply);

}  // namespace troupe
