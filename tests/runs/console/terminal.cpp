#include "tests/runs/console/terminal.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <thread>
#include <tuple>

namespace troupe::testing {
namespace {

std::string for_shell(const Texts& words) {
  std::string text;
  for (const std::string& word : words) {
    text += " '";
    for (const char letter : word) text += letter == '\'' ? "'\\''" : std::string(1, letter);
    text += "'";
  }
  return text;
}

int shell(const std::string& command) {
  return std::system(command.c_str());  // NOLINT(bugprone-command-processor): every word is quoted.
}

}  // namespace

Terminal::Terminal(const std::filesystem::path& folder, const Texts& arguments, const std::string& environment) {
  if (shell("command -v tmux >/dev/null") != 0) SKIP("tmux is not installed");
  // The time limits end the server even if the test is killed.
  const std::string script = "unset NO_COLOR; " + environment + " timeout --foreground 600" +
                             for_shell({build_dir() / "troupe", "console"}) + for_shell(arguments) +
                             "; echo console exited $?; exec sleep 120";
  tmux({"new-session", "-d", "-x", "80", "-y", "24", "-c", folder, "sh", "-c", script, ";", "pipe-pane",
        "cat >" + for_shell({files_ / "output"})});
}

Terminal::~Terminal() {
  std::ignore = shell(command({"kill-server"}));
}

void Terminal::press(const Texts& keys) const {
  for (const std::string& key : keys) tmux({"send-keys", "--", key});
}

void Terminal::resize(int width, int height) const {
  tmux({"resize-window", "-x", std::to_string(width), "-y", std::to_string(height)});
}

std::string Terminal::screen() const {
  return tmux({"capture-pane", "-p"});
}

std::string Terminal::screen_with_styles() const {
  return tmux({"capture-pane", "-p", "-e"});
}

std::string Terminal::shows(const Texts& texts) const {
  INFO("waiting for" << for_shell(texts));
  return shows_that([&](const std::string& seen) {
    return std::ranges::all_of(texts, [&](const std::string& text) { return seen.find(text) != std::string::npos; });
  });
}

std::string Terminal::shows_that(const std::function<bool(const std::string&)>& holds) const {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (true) {
    std::string seen = screen();
    if (holds(seen)) return seen;
    if (std::chrono::steady_clock::now() > deadline) FAIL("the screen stays as:\n" << seen);
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

std::string Terminal::command(const Texts& arguments) const {
  return for_shell({"tmux", "-u", "-f", "/dev/null", "-S", files_ / "socket"}) + for_shell(arguments) + " >" +
         for_shell({files_ / "reply"}) + " 2>&1";
}

std::string Terminal::tmux(const Texts& arguments) const {
  const int status = shell(command(arguments));
  std::string reply = read_file(files_ / "reply");
  if (status != 0) FAIL("tmux" << for_shell(arguments) << ": " << reply);
  return reply;
}

}  // namespace troupe::testing
