#include "engines/distributed/backends.h"

// The only file that sees Gloo's headers. They may be older than the Gloo inside LibTorch, so it uses no Gloo type.
#ifndef USE_C10D_GLOO
#define USE_C10D_GLOO
#endif
#include <arpa/inet.h>
#include <c10/util/env.h>
#include <ifaddrs.h>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include <stdexcept>
#include <utility>

namespace troupe {
namespace {

using std::chrono::milliseconds;

/// A c10d::Store over a Rendezvous. Gloo and NCCL need only its `set` and `get`.
class RendezvousStore final : public c10d::Store {
 public:
  explicit RendezvousStore(std::shared_ptr<Rendezvous> table) : table_(std::move(table)) {}

  c10::intrusive_ptr<Store> clone() override { return c10::make_intrusive<RendezvousStore>(table_); }

  void set(const std::string& key, const std::vector<std::uint8_t>& value) override {
    table_->set(key, {value.begin(), value.end()});
  }

  std::vector<std::uint8_t> get(const std::string& key) override {
    const std::string value = table_->get(key);
    return {value.begin(), value.end()};
  }

  void wait(const std::vector<std::string>& keys) override {
    for (const std::string& key : keys) table_->get(key);
  }

  void wait(const std::vector<std::string>& keys, const milliseconds& /*timeout*/) override { wait(keys); }
  std::int64_t add(const std::string& /*key*/, std::int64_t /*value*/) override { refuse(); }
  bool deleteKey(const std::string& /*key*/) override { refuse(); }
  std::int64_t getNumKeys() override { refuse(); }

  /// NCCL's monitor asks every second whether another rank has failed. In Troupe the supervisor detects that.
  bool check(const std::vector<std::string>& /*keys*/) override { return false; }

 private:
  [[noreturn]] static void refuse() { throw std::logic_error("a rendezvous can only set and get"); }

  std::shared_ptr<Rendezvous> table_;
};

}  // namespace

c10::intrusive_ptr<c10d::Store> store_of(std::shared_ptr<Rendezvous> table) {
  return c10::make_intrusive<RendezvousStore>(std::move(table));
}

c10::intrusive_ptr<c10d::Backend> connect_gloo(const RankGroupSettings& settings) {
  const auto options = c10d::ProcessGroupGloo::Options::create(settings.silence_timeout);
  options->threads = 1;
  try {
    options->devices.push_back(c10d::ProcessGroupGloo::createDeviceForHostname(settings.address));
  } catch (const std::exception& error) {
    throw std::runtime_error("cannot listen for the other ranks on " + settings.address + ": " + error.what());
  }
  // Gloo's timeout also covers connecting, so wait here until every rank has started.
  settings.rendezvous->set("joined/" + std::to_string(settings.rank), "yes");
  for (std::int64_t rank = 0; rank < settings.size; ++rank) settings.rendezvous->get("joined/" + std::to_string(rank));
  return c10::make_intrusive<c10d::ProcessGroupGloo>(store_of(settings.rendezvous), static_cast<int>(settings.rank),
                                                     static_cast<int>(settings.size), options);
}

void confine_nccl_to(const std::string& address) {
  const in_addr_t wanted = ::inet_addr(address.starts_with("127.") ? "127.0.0.1" : address.c_str());
  ifaddrs* interfaces = nullptr;
  if (::getifaddrs(&interfaces) != 0) return;
  for (const ifaddrs* each = interfaces; each != nullptr; each = each->ifa_next) {
    const auto* const own = reinterpret_cast<const sockaddr_in*>(each->ifa_addr);
    if (own == nullptr || own->sin_family != AF_INET || own->sin_addr.s_addr != wanted) continue;
    c10::utils::set_env("NCCL_SOCKET_IFNAME", (std::string("=") + each->ifa_name).c_str(), /*overwrite=*/false);
  }
  ::freeifaddrs(interfaces);
}

}  // namespace troupe
