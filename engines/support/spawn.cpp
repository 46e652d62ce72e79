#include "engines/support/spawn.h"

#include <spawn.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <system_error>

namespace troupe {
namespace {

std::vector<char*> c_strings(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  std::ranges::transform(texts, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

}  // namespace

pid_t spawn_process(SpawnRequest request) {
  const std::vector<char*> arguments = c_strings(request.arguments);
  const std::vector<char*> variables = request.variables ? c_strings(*request.variables) : std::vector<char*>();

  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  int stream = 0;
  for (const int descriptor : request.streams) ::posix_spawn_file_actions_adddup2(&actions, descriptor, stream++);
  if (request.passed >= 0) ::posix_spawn_file_actions_adddup2(&actions, request.passed, stream++);
  ::posix_spawn_file_actions_addclosefrom_np(&actions, stream);
  if (request.passed >= 0) {
    ::posix_spawn_file_actions_adddup2(&actions, stream - 1, passed_descriptor);
    ::posix_spawn_file_actions_addclose(&actions, stream - 1);
  }
  if (!request.folder.empty()) ::posix_spawn_file_actions_addchdir_np(&actions, request.folder.c_str());

  posix_spawnattr_t attributes;
  sigset_t signals;
  ::posix_spawnattr_init(&attributes);
  ::sigemptyset(&signals);
  ::posix_spawnattr_setsigmask(&attributes, &signals);
  ::sigfillset(&signals);
  ::posix_spawnattr_setsigdefault(&attributes, &signals);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  pid_t pid = 0;
  const int error = ::posix_spawnp(&pid, request.program.c_str(), &actions, &attributes, arguments.data(),
                                   request.variables ? variables.data() : environ);
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot run " + request.program);
  return pid;
}

}  // namespace troupe
