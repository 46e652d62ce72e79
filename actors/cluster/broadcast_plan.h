#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "messages/cluster.h"

namespace troupe {

/// Decides where each generator fetches the newest version from. A version crosses the network once for each host, and
/// every generator that has it passes it on, so the time grows with the logarithm of the number of hosts. A generator
/// has one transfer at a time, so a slow one skips versions.
class BroadcastPlan {
 public:
  /// How many other hosts one process serves at a time.
  static constexpr int fan_out = 2;
  /// A transfer that takes longer than both this and twice the usual time is slow: nobody waits for it, or for its
  /// source.
  static constexpr double patience_seconds = 5.0;

  void publish(const WeightOffer& offer);
  void set_recipients(const Recipients& recipients);

  /// The transfers to start at the time `now`, in seconds. Each must be ended with `finish`.
  std::vector<Delivery> start(double now);

  /// `held` is where that generator now offers the version, or nothing if the transfer failed.
  void finish(const Delivery& delivery, const std::optional<TensorsAddress>& held, double now);

  [[nodiscard]] std::optional<Version> version() const;
  [[nodiscard]] std::int64_t behind() const;

 private:
  struct Transfer {
    WeightOffer offer;
    double began = 0.0;
    bool crosses_hosts = false;
  };

  struct Generator {
    std::string host;
    std::optional<TensorsAddress> holds;  ///< Where it serves the newest version, if it has that.
    std::optional<Transfer> transfer;
    double rests_until = 0.0;  ///< After a failure, it starts no transfer before this time.
    bool failed = false;       ///< Its next source is then the trainer, which surely has the version.
  };

  [[nodiscard]] bool is_newest(const WeightOffer& offer) const;
  [[nodiscard]] bool is_under_way(const Generator& generator, double now) const;

  WeightOffer newest_;
  std::map<std::int64_t, Generator> generators_;
  double usual_seconds_ = 0.0;  ///< How long the last transfer between hosts took.
};

}  // namespace troupe
