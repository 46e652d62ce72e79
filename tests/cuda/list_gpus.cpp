// Prints the GPUs that this build can use, or why there are none.

#include <iostream>

#include "engines/devices/devices.h"
#include "engines/support/error.h"

int main() {
  try {
    troupe::choose_placement(troupe::DeviceKind::cuda, std::nullopt);
  } catch (const troupe::InputError& error) {
    std::cout << error.what() << '\n';
  }
  for (std::int64_t index = 0; index < troupe::gpu_count(); ++index) {
    const troupe::Placement gpu{.device = troupe::DeviceKind::cuda, .index = index};
    std::cout << "GPU " << index << ": " << troupe::device_identity(gpu) << ", "
              << (troupe::device_memory_bytes(gpu) >> 20) << " MiB\n";
  }
}
