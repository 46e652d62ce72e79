#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>

namespace troupe {

/// Keeps transfers of weights and collectives from being on a GPU together. NCCL may deadlock unless all ranks launch
/// their communicators' work in one order, and a transfer starts whenever a generator asks for it.
///
/// A transfer holds back new collectives, and waits for those that were launched. The rank that is furthest behind has
/// launched only what all others have, so its wait ends, and so in turn does every other rank's.
class CollectiveGate {
 public:
  using IsDone = std::function<bool()>;

  /// A process trains on one GPU.
  static CollectiveGate& of_process();

  /// Waits until no transfer is under way, and calls `start`. A group's collectives must end in order.
  void launch(const void* group, const std::function<IsDone()>& start);
  void forget(const void* group);

  /// While it lives, no collective runs. Other transfers may. Waiting for it heeds an InterruptScope.
  class Transfer {
   public:
    explicit Transfer(CollectiveGate& gate);
    ~Transfer() { leave(); }
    Transfer(const Transfer&) = delete;
    Transfer& operator=(const Transfer&) = delete;

   private:
    void leave();

    CollectiveGate& gate_;
  };

 private:
  [[nodiscard]] bool collectives_are_done();

  std::mutex mutex_;
  std::condition_variable transfer_ended_;
  int transfers_ = 0;
  int launching_ = 0;
  std::map<const void*, IsDone> last_launched_;
};

}  // namespace troupe
