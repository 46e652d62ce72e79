#include "pipelines/launch/launch_script.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <string_view>

namespace troupe {
namespace {

std::string replaced(const std::string& text, char letter, std::string_view replacement) {
  std::string result;
  for (const char next : text) result += next == letter ? replacement : std::string_view(&next, 1);
  return result;
}

/// Read once, since the link changes when the program is built again.
const std::string& own_program() {
  static const std::string path = std::filesystem::read_symlink("/proc/self/exe");
  return path;
}

/// Users write `source` and `module load`, which want bash. Bash gets the setup in a variable, since `ps` shows
/// arguments.
std::string after_setup(const std::string& setup, const std::string& command) {
  const std::string script = R"(eval "unset troupe_setup; $troupe_setup" </dev/null || )"
                             R"({ status=$?; echo "cluster.setup failed"; exit $status; }; exec )" +
                             command;
  return fmt::format(R"sh(export troupe_setup={}; exec "$(command -v bash || echo sh)" -c {})sh", shell_word(setup),
                     shell_word(script));
}

}  // namespace

std::string shell_word(const std::string& text) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::string_view("_-./:").find(static_cast<char>(letter)) != std::string::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return text;
  return "'" + replaced(text, '\'', R"('\'')") + "'";
}

std::string shell_command(const std::optional<std::string>& program, const std::vector<std::string>& arguments) {
  const std::string& path = program ? *program : own_program();
  std::string command = path.starts_with("~/") ? "~/" + shell_word(path.substr(2)) : shell_word(path);
  for (const std::string& argument : arguments) command += " " + shell_word(argument);
  return command;
}

std::string launch_script(const ClusterConfig& cluster, const std::string& command, const std::string& keys_line,
                          std::int64_t launch) {
  std::string exports;
  for (const auto& [name, value] : cluster.env) exports += fmt::format("export {}={}; ", name, shell_word(value));
  // The shell's own message about a killed node goes to /dev/null, since the exit status says the same.
  const std::string script =
      fmt::format(R"sh({}read -r troupe_keys; echo "{}{} on $(uname -n)"; exec 3<&0 2>/dev/null; )sh"
                  R"sh({{ read -r troupe_end <&3; kill -s KILL -- -$$; }} >/dev/null & )sh"
                  R"sh(printf '%s\n' "$troupe_keys" | (exec 2>&1 3<&-; {}{}); exit $?)sh",
                  ignore_stop_signals, launch_banner, launch, exports,
                  cluster.setup.empty() ? "exec " + command : after_setup(cluster.setup, command));
  // The script must fit on one line, so a variable stands for the newlines in its values.
  return fmt::format(R"sh(troupe_newline=$(printf '\n.'); eval {}{}{})sh",
                     replaced(shell_word(script), '\n', R"('"${troupe_newline%.}"')"), '\n',
                     keys_line.empty() ? "\n" : keys_line);
}

}  // namespace troupe
