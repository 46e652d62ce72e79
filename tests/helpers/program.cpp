#include "tests/helpers/program.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <sstream>
#include <thread>
#include <utility>

namespace troupe::testing {

Process::Process(const std::filesystem::path& folder, const Texts& arguments, const std::string& setup) {
  REQUIRE(std::signal(SIGPIPE, SIG_IGN) != SIG_ERR);  // The program may exit before it has read its input.
  Texts words = {"sh", "-c", "cd \"$0\" && export HF_HUB_OFFLINE=1 HF_HOME=hub && " + setup + " && exec \"$@\"", folder,
                 build_dir() / "troupe"};
  words.insert(words.end(), arguments.begin(), arguments.end());
  std::vector<char*> argv(words.size() + 1);
  std::ranges::transform(words, argv.begin(), [](std::string& word) { return word.data(); });

  std::array<int, 2> pipe{};
  REQUIRE(::pipe2(pipe.data(), O_CLOEXEC) == 0);
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, pipe[0], STDIN_FILENO);
  ::posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, (streams_ / "out").c_str(), O_WRONLY | O_CREAT, 0600);
  ::posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, (streams_ / "err").c_str(), O_WRONLY | O_CREAT, 0600);
  const int error = ::posix_spawnp(&pid_, "sh", &actions, nullptr, argv.data(), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  ::close(pipe[0]);
  input_ = pipe[1];
  REQUIRE(error == 0);
}

Process::~Process() {
  if (input_ >= 0) ::close(input_);
  if (pid_ == 0) return;
  signal(SIGKILL);
  ::waitpid(pid_, nullptr, 0);
}

void Process::write(const std::string& input) const {
  if (!input.empty()) REQUIRE(std::cmp_equal(::write(input_, input.data(), input.size()), input.size()));
}

void Process::signal(int number) const {
  ::kill(pid_, number);
}

bool Process::has_exited() const {
  siginfo_t info{};
  return pid_ <= 0 || ::waitid(P_PID, static_cast<id_t>(pid_), &info, WEXITED | WNOHANG | WNOWAIT) != 0 ||
         info.si_pid != 0;
}

bool Process::is_suspended() const {
  siginfo_t info{};
  return ::waitid(P_PID, static_cast<id_t>(pid_), &info, WSTOPPED | WNOHANG | WNOWAIT) == 0 && info.si_pid != 0;
}

Result Process::finish() {
  ::close(std::exchange(input_, -1));
  int status = 0;
  wait_until([&] { return ::waitpid(pid_, &status, WNOHANG) == pid_; });
  pid_ = 0;
  return {.status = WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status),
          .out = out(),
          .err = read_file(streams_ / "err")};
}

std::vector<pid_t> processes_in(const std::filesystem::path& folder) {
  std::vector<pid_t> found;
  std::error_code gone;
  for (const std::filesystem::path& process : std::filesystem::directory_iterator("/proc")) {
    if (std::filesystem::equivalent(process / "cwd", folder, gone)) found.push_back(std::stoi(process.filename()));
  }
  return found;
}

void wait_until(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(5);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) FAIL("the program hangs");
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

std::vector<Json> parse_lines(const std::string& text) {
  std::vector<Json> rows;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) rows.push_back(Json::parse(line));
  return rows;
}

Result ProgramFixture::troupe(const Texts& arguments, const std::string& input) const {
  Process process(folder.path(), arguments);
  process.write(input);
  return process.finish();
}

Result ProgramFixture::succeed(const Texts& arguments, const std::string& input) const {
  Result result = troupe(arguments, input);
  INFO(result.err);
  REQUIRE(result.status == 0);
  return result;
}

Texts ProgramFixture::tiny(const Texts& overrides) {
  Texts arguments = {"train", tiny_config, "run.dir=run"};
  arguments.insert(arguments.end(), overrides.begin(), overrides.end());
  return arguments;
}

}  // namespace troupe::testing
