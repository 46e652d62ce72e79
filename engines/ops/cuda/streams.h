#pragma once

#include <c10/core/Stream.h>

#include <cstdint>

namespace troupe {

/// Each has a stream of its own on a GPU, so that none queues behind another. A reference or a teacher takes the
/// policy's.
enum class StreamRole : std::uint8_t { generator, policy, critic, reward };

namespace cuda {
/// Only in a CUDA build.
c10::Stream stream_of(StreamRole role, c10::DeviceIndex device);
}  // namespace cuda

}  // namespace troupe
