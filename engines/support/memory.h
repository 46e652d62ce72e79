#pragma once

#include <cstdint>

namespace troupe {

/// The machine's memory, or the cgroup's limit if that is lower.
std::int64_t available_memory_bytes();

/// Makes the whole process reuse freed memory. Every micro-batch frees and allocates its activations, and handing
/// them back to the kernel would cost a page fault for each 4 kB. Call it before starting threads.
void keep_freed_memory();

}  // namespace troupe
