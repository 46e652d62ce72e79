#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <set>
#include <utility>

#include "tests/runs/checkpoints/kill_point.h"
#include "tests/runs/checkpoints/saved_run.h"

namespace troupe::testing {
namespace {

[[noreturn]] void become_troupe(const fs::path& folder, Texts arguments) {
  fs::current_path(folder);
  const int log = ::open("err", O_WRONLY | O_CREAT | O_TRUNC, 0600);
  ::dup2(log, STDOUT_FILENO);
  ::dup2(log, STDERR_FILENO);
  arguments.insert(arguments.begin(), build_dir() / "troupe");
  std::vector<char*> argv(arguments.size() + 1);
  std::ranges::transform(arguments, argv.begin(), [](std::string& word) { return word.data(); });
  ::execv(argv.front(), argv.data());
  ::_exit(1);
}

bool is_stage_of_saving(std::uint64_t call) {
  return call == SYS_fsync || call == SYS_rename || call == SYS_renameat2 || call == SYS_unlinkat;
}

std::string step_folder(int step) {
  const std::string digits = std::to_string(step);
  return "step-" + std::string(6 - digits.size(), '0') + digits;
}

TEST_CASE_METHOD(SavedRun, "the program is killed at each stage of a save and an export, and always resumes") {
  const Texts settings = {"checkpoint.keep=1", "data.eval=null"};
  succeed(resume(1, settings));
  int saved = 1;
  std::set<std::string> seen;
  for (int stage = 1;; ++stage) {
    CAPTURE(stage);
    // Each launch clears up after the kill before, trains a step, and is killed one stage further on.
    const fs::path draft = store / (".draft-" + step_folder(saved + 1));
    bool cleared = false;
    int stages = 0;
    std::uint64_t previous = 0;
    int monitor = 0;
    const auto kills = [&](SystemCall entered) {
      const auto [call, thread] = entered;
      // The monitor writes its files by the clock, which would shift the count. It touches its address first.
      if (call == SYS_utimensat) monitor = thread;
      if (thread == monitor || !is_stage_of_saving(call)) return false;
      // Emptying a folder counts as one stage.
      if (std::exchange(previous, call) == SYS_unlinkat && call == SYS_unlinkat) return false;
      cleared = cleared || !fs::exists(draft);
      if (!cleared || (stages == 0 && !fs::exists(draft))) return false;
      return ++stages == stage;
    };
    const Fate fate = kill_at_system_call([&] { become_troupe(folder.path(), resume(saved + 1, settings)); }, kills);
    if (fate == Fate::untraceable) SKIP("ptrace is not allowed here");
    REQUIRE_THAT(
        read_file(folder / "err"),
        ContainsSubstring("resuming from " + (store / step_folder(saved)).string()) && !ContainsSubstring("damaged"));
    REQUIRE(fs::exists(run / "model/model.safetensors"));
    if (fs::exists(draft)) seen.insert(fs::exists(draft / "manifest.json") ? "whole draft" : "half a draft");
    if (fs::exists(store / step_folder(saved + 1))) {
      if (fs::exists(store / step_folder(saved))) seen.insert("old and new");
      if (fs::exists(store / (".draft-" + step_folder(saved) + ".spent"))) seen.insert("half removed");
      if (fs::exists(run / ".draft-model")) seen.insert("exporting");
      ++saved;
    }
    if (fate == Fate::finished) break;
  }
  CHECK(seen == std::set<std::string>{"half a draft", "whole draft", "old and new", "half removed", "exporting"});
  CHECK(names_in(store) == Texts{step_folder(saved)});
  check_records(saved);
}

TEST_CASE_METHOD(SavedRun, "the program names each file that is removed, shortened or altered, and goes back") {
  constexpr int steps = 40;
  succeed(resume(steps, {"checkpoint={every: 1, keep: 100}"}));
  // Each checkpoint gets one fault, from the newest down, so one resume meets them all.
  int step = steps;
  Texts reports;
  for (const auto& [file, unused] : contents_of(store / step_folder(1))) {
    for (const std::string damage : {"removed", "shortened", "altered"}) {
      const fs::path checkpoint = store / step_folder(step--);
      std::string content = read_file(checkpoint / file);
      fs::remove(checkpoint / file);
      if (damage == "shortened") content.pop_back();
      if (damage == "altered") content[content.size() / 2] ^= 1;
      if (damage != "removed") std::ofstream(checkpoint / file) << content;
      reports.push_back(checkpoint.string() + ", which is damaged: " + file + " ");
    }
  }
  REQUIRE(step >= 1);
  reports.push_back("resuming from " + (store / step_folder(step)).string());
  const std::string log = succeed(resume(steps)).err;
  for (const std::string& report : reports) CHECK_THAT(log, ContainsSubstring(report));
  check_records(steps);
}

TEST_CASE_METHOD(SavedRun, "when every checkpoint is damaged, the run fails and changes nothing") {
  succeed(resume(2, {"checkpoint.every=1"}));
  fs::remove(store / "step-000001/loop.json");
  fs::resize_file(store / "step-000002/model.safetensors", 100);
  const auto before = contents_of(run);
  const Result result = troupe(resume(4));
  CHECK(result.status == 1);
  CHECK_THAT(result.err, ContainsSubstring("step-000001: loop.json is missing") &&
                             ContainsSubstring("step-000002: model.safetensors has 100 bytes"));
  CHECK(contents_of(run) == before);
}

TEST_CASE_METHOD(SavedRun, "a disk that fills up fails the run with a clear message, and it resumes elsewhere") {
  // NOLINTNEXTLINE(bugprone-command-processor): the command is fixed.
  if (std::system("unshare -rm mount -t tmpfs none /tmp 2>/dev/null") != 0)
    SKIP("mount namespaces are not allowed here");
  // The script moves run/ to a disk with the given room in KiB, runs the program there, and moves it back.
  write_file(folder / "small_disk.sh", R"(
mount -t tmpfs -o size=$(($(du -sk kept | cut -f1) + $1))k none run && cp -a kept/. run && shift || exit 99
"$@"
status=$?
rm -r kept && cp -a run kept && exit $status
)");
  const Texts settings = {"checkpoint={every: 1, keep: 1}"};
  succeed(resume(1, settings));
  std::string messages;
  // A checkpoint takes about 950 KiB, and a step's samples 12.
  for (const int room : {0, 8, 24, 200, 500, 800, 1100}) {
    CAPTURE(room);
    fs::rename(run, folder / "kept");
    fs::create_directory(run);
    const std::string setup = "exec unshare -rm sh small_disk.sh " + std::to_string(room) + " \"$@\"";
    const Result result = Process(folder.path(), resume(1000, settings), setup).finish();
    fs::rename(folder / "kept", run);
    CHECK((result.status == 1 || result.status == 2));
    CHECK_THAT(result.err, ContainsSubstring("cannot be written: No space left on device"));
    messages += result.err;

    const int steps = static_cast<int>(rows("run/metrics.jsonl").size()) + 2;
    CHECK_THAT(succeed(resume(steps, settings)).err,
               ContainsSubstring("resuming from") && !ContainsSubstring("damaged"));
    check_records(steps);
  }
  CHECK_THAT(messages, ContainsSubstring("cannot be saved") && ContainsSubstring("--resume will go on from step-"));
}

}  // namespace
}  // namespace troupe::testing
