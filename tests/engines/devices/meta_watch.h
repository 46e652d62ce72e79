#pragma once

#include <c10/core/impl/LocalDispatchKeySet.h>

#include <set>
#include <string>
#include <vector>

namespace troupe::testing {

/// While it lives, this thread's meta device stands in for a GPU whose tensors are all zeros.
class MetaWatch {
 public:
  MetaWatch();
  ~MetaWatch();
  MetaWatch(const MetaWatch&) = delete;
  MetaWatch& operator=(const MetaWatch&) = delete;

  /// Operators that were given tensors from both the host and the device.
  std::set<std::string> misplaced;
  /// Each call that would have synchronised with a GPU: a read, or a blocking copy to it.
  std::vector<std::string> waits;
  /// In order: `upload`, `wait`, and the name of each operator that would launch a kernel.
  std::vector<std::string> events;
  /// Operators for which LibTorch has no meta kernel. Their shapes came from the CPU's.
  std::set<std::string> borrowed;

 private:
  c10::impl::IncludeDispatchKeyGuard watching_{c10::DispatchKey::TESTING_ONLY_GenericMode};
};

}  // namespace troupe::testing
