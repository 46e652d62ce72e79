#pragma once

#include <optional>
#include <string>
#include <vector>

#include "pipelines/config/cluster_config.h"

/// The shell text that starts a node, on this host or another.
namespace troupe {

/// Goes first in a shell script, so that a signal to all of the run's processes leaves the nodes alive for the last
/// save.
inline constexpr const char* ignore_stop_signals = "trap '' HUP INT TERM USR1 USR2; ";

/// One word that a POSIX shell reads back as `text`.
std::string shell_word(const std::string& text);

/// `program`, in which a leading ~/ is the home folder, or else this program, with `arguments`.
std::string shell_command(const std::optional<std::string>& program, const std::vector<std::string>& arguments);

/// For `sh -c`. The script comes on standard input, where neither a login shell nor `ps` sees it.
inline constexpr const char* script_reader = R"(read -r troupe_script && eval "$troupe_script")";

/// Begins the first line that a script writes.
inline constexpr const char* launch_banner = "=== launch ";

/// The input for `script_reader`: it runs `command` after cluster.env and cluster.setup, gives it `keys_line`, and
/// exits with its status. When the input ends, as it does with this process or the connection, it kills its process
/// group.
std::string launch_script(const ClusterConfig& cluster, const std::string& command, const std::string& keys_line,
                          std::int64_t launch);

}  // namespace troupe
