#pragma once

#include <sys/resource.h>

#include <algorithm>

namespace troupe {

/// Nodes, child processes and long polls each take descriptors, and the usual soft limit is 1,024.
inline void raise_open_file_limit() {
  rlimit files{};
  if (::getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = std::max(files.rlim_cur, std::min<rlim_t>(files.rlim_max, rlim_t{1} << 16U));
  ::setrlimit(RLIMIT_NOFILE, &files);
}

}  // namespace troupe
