#include "pipelines/monitor/monitor_files.h"

#include <fcntl.h>
#include <nlohmann/json.hpp>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <ctime>
#include <fstream>
#include <system_error>

#include "engines/support/error.h"
#include "engines/support/host_name.h"
#include "engines/text/unicode/printable.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

/// The format of status.json and timeline.json, which outlive their run.
constexpr int record_format = 1;

std::string json_line(const Json& object) {
  return printable(object.dump(-1, ' ', false, Json::error_handler_t::replace)) + '\n';
}

/// Returns whether the file exists.
bool read_json(const fs::path& path, const std::function<void(const Json&)>& take) {
  std::ifstream stream(path);
  if (!stream && errno == ENOENT) return false;
  if (!stream) throw InputError(path.string() + ": cannot be read: " + std::generic_category().message(errno));
  try {
    const Json object = Json::parse(stream);
    if (object.value("format", record_format) > record_format) {
      throw InputError(path.string() + ": was written by a later release of Troupe; read it with that one");
    }
    take(object);
  } catch (const Json::exception&) {
    throw InputError(path.string() + ": is damaged; remove it to see the rest of the run");
  }
  return true;
}

struct flock whole_file_lock() {
  struct flock lock{};
  lock.l_type = F_WRLCK;
  lock.l_whence = SEEK_SET;
  return lock;
}

std::string utc_now() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%FT%TZ", ::gmtime_r(&now, &parts))};
}

}  // namespace

AddressFile::AddressFile(const fs::path& folder, const MonitorAddress& address)
    : path_(folder / monitor_file::address) {
  const std::string text = json_line(
      {{"address", address.address}, {"host", address.host}, {"pid", address.pid}, {"encrypted", address.encrypted}});
  // The file is written and locked before it is renamed into place, or a reader would take the run for dead.
  const fs::path draft = path_.string() + ".partial";
  descriptor_ = ::open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  struct flock lock = whole_file_lock();
  if (descriptor_ >= 0) ::fcntl(descriptor_, F_OFD_SETLK, &lock);
  if (descriptor_ < 0 || ::write(descriptor_, text.data(), text.size()) != std::ssize(text) ||
      ::fsync(descriptor_) != 0 || ::rename(draft.c_str(), path_.c_str()) != 0) {
    const int reason = errno;
    if (descriptor_ >= 0) ::close(descriptor_);
    ::unlink(draft.c_str());
    throw std::system_error(reason, std::generic_category(), path_.string() + ": cannot be written");
  }
}

AddressFile::~AddressFile() {
  ::unlink(path_.c_str());
  ::close(descriptor_);
}

void AddressFile::touch() const {
  ::futimens(descriptor_, nullptr);
}

std::optional<FoundAddress> read_address(const fs::path& folder) {
  const fs::path path = folder / monitor_file::address;
  FoundAddress found;
  if (const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC); descriptor >= 0) {
    struct flock lock = whole_file_lock();
    struct stat facts{};
    if (::fcntl(descriptor, F_OFD_GETLK, &lock) == 0) found.locked = lock.l_type != F_UNLCK;
    if (::fstat(descriptor, &facts) == 0) found.age_seconds = std::difftime(std::time(nullptr), facts.st_mtime);
    ::close(descriptor);
  }
  // Reading after the check of the lock means that a run which ended in between has no file, not an unlocked one.
  const bool exists = read_json(path, [&](const Json& object) {
    found.monitor = {object.at("address"), object.at("host"), object.at("pid"), object.at("encrypted")};
  });
  return exists ? std::optional(found) : std::nullopt;
}

bool is_dead(const FoundAddress& found) {
  // Generous, since a shared file system caches times and its hosts' clocks differ.
  constexpr double longest_silence_seconds = 120.0;
  if (found.locked.value_or(false)) return false;
  // Some shared file systems keep locks to one host, and some have none.
  const bool is_here = found.monitor.host == host_name();
  if (is_here && (found.locked || (::kill(static_cast<pid_t>(found.monitor.pid), 0) != 0 && errno == ESRCH)))
    return true;
  return found.age_seconds > longest_silence_seconds;
}

std::string status_json(const Pulse& pulse, const std::string& address) {
  const RunStatus& status = pulse.status;
  Json workers = Json::array();
  for (const WorkerStatus& worker : status.workers) {
    const std::size_t index = workers.size();
    workers.push_back({{"role", worker.role},
                       {"rank", worker.rank},
                       {"host", worker.host},
                       {"pid", worker.pid},
                       {"state", worker.state},
                       {"restarts", worker.restarts},
                       {"activity", worker.work.activity},
                       {"seconds", worker.work.seconds},
                       {"pending", worker.work.pending},
                       {"version", worker.work.version},
                       {"busy_seconds", worker.work.busy_seconds},
                       {"busy_share", index < pulse.busy.size() ? pulse.busy[index] : 0.0}});
  }
  return json_line({{"format", record_format},
                    {"state", status.state},
                    {"step", status.step},
                    {"steps", status.steps},
                    {"seconds", pulse.seconds},
                    {"stall", status.stall},
                    {"failure", status.failure},
                    {"address", address},
                    {"pace", pulse.pace},
                    {"workers", workers}});
}

std::optional<Pulse> read_status(const fs::path& folder) {
  Pulse pulse;
  const bool exists = read_json(folder / monitor_file::status, [&](const Json& object) {
    pulse.status = {object.at("state"), object.at("step"), object.at("steps"), object.at("stall"),
                    object.at("failure")};
    pulse.seconds = object.at("seconds");
    object.at("pace").get_to(pulse.pace);
    for (const Json& worker : object.at("workers")) {
      const RoleStatus work{worker.at("activity"), worker.at("pending"), worker.at("seconds"),
                            worker.at("busy_seconds"), worker.at("version")};
      pulse.status.workers.push_back({worker.at("role"), worker.at("rank"), worker.at("host"), worker.at("pid"),
                                      worker.at("state"), worker.at("restarts"), work});
      pulse.busy.push_back(worker.at("busy_share"));
    }
  });
  return exists ? std::optional(pulse) : std::nullopt;
}

std::string timeline_json(const Timeline& timeline) {
  return json_line({{"format", record_format},
                    {"staleness", timeline.staleness},
                    {"steps", timeline.steps},
                    {"lanes", timeline.lanes}});
}

Timeline read_timeline(const fs::path& folder) {
  Timeline timeline;
  read_json(folder / monitor_file::timeline, [&](const Json& object) {
    object.at("staleness").get_to(timeline.staleness);
    object.at("steps").get_to(timeline.steps);
    object.at("lanes").get_to(timeline.lanes);
  });
  return timeline;
}

const char* action_name(Action action) {
  static constexpr std::array names = {"pause", "resume", "checkpoint", "evaluate", "lr", "stop", "suspend", "wake"};
  return names.at(static_cast<std::size_t>(action));
}

void record_command(const fs::path& folder, std::int64_t step, const Command& command, const CommandReply& reply) {
  Json row = {{"time", utc_now()}, {"step", step}, {"order", action_name(command.action)}};
  if (command.action == Action::set_lr) row["lr"] = command.lr;
  if (!command.name.empty()) row["name"] = command.name;
  row["accepted"] = reply.accepted;
  row["reply"] = reply.text;
  const fs::path path = folder / monitor_file::commands;
  std::ofstream stream(path, std::ios::app);
  if (!(stream << json_line(row) << std::flush)) {
    throw std::system_error(errno, std::generic_category(), path.string() + ": cannot be written");
  }
}

}  // namespace troupe
