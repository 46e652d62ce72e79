#include <ftxui/component/component.hpp>
#include <ftxui/component/event.hpp>
#include <ftxui/component/loop.hpp>
#include <ftxui/component/screen_interactive.hpp>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <map>

#include "apps/cli/run_argument.h"
#include "apps/console/frame.h"
#include "apps/console/terminal.h"
#include "engines/support/error.h"

namespace troupe {
namespace {

using ftxui::Event;

std::optional<console::Key> key_of(const Event& event) {
  if (event.is_character()) return event.character();
  static const std::map<Event, console::Key> names = {
      {Event::ArrowUp, "up"},     {Event::ArrowDown, "down"},
      {Event::ArrowLeft, "left"}, {Event::ArrowRight, "right"},
      {Event::PageUp, "page up"}, {Event::PageDown, "page down"},
      {Event::Home, "home"},      {Event::Special("\x1b[1~"), "home"},  // As tmux and screen send it.
      {Event::End, "end"},        {Event::Special("\x1b[4~"), "end"},
      {Event::Return, "enter"},   {Event::Escape, "escape"},
      {Event::Tab, "tab"},        {Event::TabReverse, "shift tab"},
      {Event::CtrlU, "ctrl-u"},   {Event::Backspace, "backspace"},
  };
  const auto found = names.find(event);
  return found == names.end() ? std::nullopt : std::optional(found->second);
}

std::string display_name(const std::string& run, bool is_folder) {
  return is_folder ? std::filesystem::weakly_canonical(run).filename().string() : run;
}

void fill_screen(console::Attachment& run, console::Frame& frame) {
  auto screen = ftxui::ScreenInteractive::Fullscreen();
  screen.TrackMouse(false);  // So that the terminal can still select and copy.
  const auto draw = [&] { return console::fitted([&](int width, int height) { return frame.draw(width, height); }); };
  const auto take = [&](const Event& event) {
    const std::optional<console::Key> key = key_of(event);
    if (key && !frame.is_closed()) frame.on_key(*key);
    return key.has_value();
  };
  ftxui::Loop loop(&screen, ftxui::CatchEvent(ftxui::Renderer(draw), take));
  // FTXUI's signal handler returns to the faulting instruction, which would then fault for ever.
  for (const int fault : {SIGSEGV, SIGILL, SIGFPE}) std::signal(fault, SIG_DFL);
  while (!loop.HasQuitted()) {
    if (run.refresh()) screen.PostEvent(Event::Custom);
    frame.refresh();
    if (frame.is_closed() && !run.is_sending()) screen.Exit();
    loop.RunOnceBlocking();  // Wakes every 15 ms, and draws only after an event.
  }
}

int watch_run(const Arguments& arguments) {
  RunLink link = open_run(arguments);
  if (::isatty(STDIN_FILENO) != 1 || ::isatty(STDOUT_FILENO) != 1 || !can_redraw()) {
    throw InputError("the console needs a terminal; over ssh, give ssh -t, and in a script use troupe status");
  }
  const std::string name = display_name(arguments.at("RUN"), link.has_folder());
  console::Attachment run(name, std::move(link), open_run(arguments));
  for (const std::string& other : arguments.repeated) {
    RunLink other_link(other, optional_argument(arguments, "--keys"));
    run.others.push_back(std::make_unique<console::Attachment>(other, std::move(other_link),
                                                               RunLink(other, optional_argument(arguments, "--keys"))));
  }
  if (!run.others.empty()) run.name = arguments.at("RUN");  // Runs in different places may have one name.
  console::Frame frame(run);
  spdlog::set_level(spdlog::level::err);  // Opening a tokenizer may log, over the screen.
  fill_screen(run, frame);
  return 0;
}

}  // namespace

Subcommand console_subcommand() {
  return {
      .name = "console",
      .help = "Watch and steer a run, live or finished, full screen",
      .footer = "? lists the keys, and q leaves the run running.",
      .parameters = {run_parameter(),
                     {.name = "OTHER", .help = "Further runs, whose curves are laid over the first's", .repeats = true},
                     keys_parameter()},
      .run = watch_run};
}

}  // namespace troupe
