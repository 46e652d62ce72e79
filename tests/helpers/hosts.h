#pragma once

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <list>
#include <map>

#include "engines/support/subprocess.h"
#include "pipelines/launch/launch_script.h"
#include "tests/helpers/program.h"

namespace troupe::testing {

/// A process whose input stays open, and which writes to `log`.
struct Background {
  Background(const CommandLine& command, const Descriptor& log)
      : process({.command = command, .streams = {input.reader.get(), log.get(), log.get()}}) {}

  Pipe input;
  Subprocess process;
};

/// The hosts head, n1 and n2, on a switch that leads nowhere else. Each is a set of namespaces, with its own network,
/// name, /run and home folder. Every process on them ends with this object, or with the test's process.
/// Making them skips the test where namespaces are not allowed.
class Hosts {
 public:
  static inline const Texts names = {"head", "n1", "n2"};

  Hosts() {
    try {
      output_of({"env", path, "unshare", "--net", "--mount", "--uts", "sh", "-c",
                 "ip link add name lan type bridge && ip link add name one type veth peer name two"});
    } catch (const std::runtime_error& error) {
      SKIP("this needs root, iproute2 and network namespaces: " << error.what());
    }
    std::string table = "127.0.0.1 localhost\n";
    for (const std::string& host : names) table += address(host) + " " + host + "\n";
    write_file(shared / "hosts", table);
    for (const std::string& host : names) create(host);

    // A bridge with no address of its own would change it when a link is cut.
    run("head", "ip link add name eth0 address 02:00:00:00:00:01 type bridge");
    for (const std::string& host : names) {
      if (host != "head") {
        run("head", fmt::format("ip link add name to-{} up master eth0 type veth peer name eth0 netns {}", host,
                                keepers_.at(host)));
      }
      run(host, fmt::format("ip address add {}/24 dev eth0 && ip link set eth0 up", address(host)));
    }
  }

  ~Hosts() {
    for (Background& keeper : keeper_processes_) {
      keeper.input.writer.close();
      while (!keeper.process.poll()) ::usleep(5000);
    }
  }
  Hosts(const Hosts&) = delete;
  Hosts& operator=(const Hosts&) = delete;

  /// Every host sees this folder. Daemons log to HOST-NAME.log here.
  TempFolder shared;

  static std::string address(const std::string& host) {
    return fmt::format("192.0.2.{}", std::ranges::find(names, host) - names.begin() + 1);
  }

  /// Runs a shell command to its end, and returns its output. Throws if it fails.
  std::string run(const std::string& host, const std::string& command) const {
    return output_of({"sh", "-c", entry(host) + " sh -c " + shell_word(command)});
  }

  /// `command` must stay in the foreground.
  void start_daemon(const std::string& host, const std::string& name, const std::string& command) {
    const Descriptor log = open_log(host + "-" + name);
    daemons_.emplace_back(CommandLine{"sh", "-c", "exec " + entry(host) + " " + command}, log);
  }

  /// The `setup` of a Process that runs on `host`, behind the words of `wrapper`.
  [[nodiscard]] std::string enter(const std::string& host, const std::string& wrapper = "") const {
    return fmt::format(R"(set -- {} env -C "$PWD" {} "$@")", entry(host), wrapper);
  }

  void require_programs(const std::string& programs, const std::string& packages) const {
    if (!run("head", "for program in " + programs + "; do command -v $program >/dev/null || echo no; done").empty()) {
      SKIP("this needs Debian's " << packages);
    }
  }

  /// Returns the cluster.ssh_options that log in to the other hosts. Each sshd also takes `more_options`.
  Texts start_sshd(const std::string& more_options = "") {
    require_programs("ssh sshd", "openssh-server");
    const std::string key = shared / "key";
    run("head", "ssh-keygen -q -t ed25519 -N '' -f " + shell_word(key));
    write_file(shared / "known_hosts", "* " + read_file(key + ".pub"));
    write_file(shared / "sshd_config",
               fmt::format("HostKey \"{0}\"\nAuthorizedKeysFile \"{0}.pub\"\nStrictModes no\nPidFile none\n"
                           "PasswordAuthentication no\nSetEnv HOME=/run/home\n",
                           key));
    for (const std::string host : {"n1", "n2"}) {
      start_daemon(
          host, "sshd",
          fmt::format("/usr/sbin/sshd -D -e -p 22 {} -f {}", more_options, shell_word(shared / "sshd_config")));
      wait_until([&] { return !run(host, "ss -Hlt sport = 22").empty(); });
    }
    return {"-F", "none", "-i", key, "-o", "UserKnownHostsFile=" + (shared / "known_hosts").string()};
  }

  /// On `host` the folder is empty from now on.
  void hide(const std::string& host, const std::filesystem::path& folder) const {
    run(host, "mount -t tmpfs tmpfs " + shell_word(folder));
  }

  /// Packets to and from n1 or n2 vanish at the switch, and neither end is told.
  void cut(const std::string& host) const { run("head", "ip link set to-" + host + " nomaster"); }
  void restore(const std::string& host) const { run("head", "ip link set to-" + host + " master eth0"); }

  /// The host's live processes, daemons included.
  [[nodiscard]] std::vector<pid_t> processes(const std::string& host) const {
    namespace fs = std::filesystem;
    const fs::path network = fs::read_symlink(fmt::format("/proc/{}/ns/net", keepers_.at(host)));
    std::vector<pid_t> found;
    for (const fs::path& process : fs::directory_iterator("/proc")) {
      std::error_code gone;
      const pid_t pid =
          std::atoi(process.filename().c_str());  // NOLINT(bugprone-unchecked-string-to-number-conversion)
      if (pid > 0 && fs::read_symlink(process / "ns/net", gone) == network) found.push_back(pid);
    }
    return found;
  }

 private:
  static constexpr const char* path = "PATH=/usr/sbin:/usr/bin:/sbin:/bin";

  /// Holds a host's namespaces until its input ends, and then kills what the test started in them.
  static constexpr const char* keeper_script = R"(
    hostname "$0" && ip link set lo up && mount --bind "$1" /etc/hosts && mount -t tmpfs -o mode=755 tmpfs /run &&
      mkdir /run/home /run/sshd /run/munge && echo $$ || exit
    read -r _
    for _ in 1 2 3; do
      for process in /proc/[0-9]*; do
        [ $process != /proc/$$ ] && [ $process/ns/net -ef /proc/$$/ns/net ] && kill -s KILL ${process#/proc/}
      done
    done)";

  [[nodiscard]] Descriptor open_log(const std::string& name) const {
    return {::open((shared / (name + ".log")).c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600), "open"};
  }

  void create(const std::string& host) {
    const Descriptor log = open_log(host);
    Background& keeper = keeper_processes_.emplace_back(CommandLine{"env", path, "unshare", "--net", "--mount", "--uts",
                                                                    "sh", "-c", keeper_script, host, shared / "hosts"},
                                                        log);
    std::string said;
    wait_until([&] { return (said = read_file(shared / (host + ".log"))).ends_with('\n') || keeper.process.poll(); });
    INFO(said);
    keepers_[host] = std::stoi(said);
  }

  /// The words before a command that runs on `host`, in a bare environment.
  [[nodiscard]] std::string entry(const std::string& host) const {
    return fmt::format(
        "env -i {} HOME=/run/home HF_HUB_OFFLINE=1 SLURM_CONF={} nsenter --target {} --net --mount --uts", path,
        shell_word(shared / "slurm.conf"), keepers_.at(host));
  }

  std::list<Background> keeper_processes_;
  std::map<std::string, pid_t> keepers_;
  std::list<Background> daemons_;
};

}  // namespace troupe::testing
