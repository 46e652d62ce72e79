#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "engines/distributed/rank_group.h"

namespace troupe {

c10::intrusive_ptr<c10d::Store> store_of(std::shared_ptr<Rendezvous> table);

/// Each blocks until every rank has connected. NCCL is only in a CUDA build.
c10::intrusive_ptr<c10d::Backend> connect_gloo(const RankGroupSettings& settings);
c10::intrusive_ptr<c10d::Backend> connect_nccl(const RankGroupSettings& settings);

/// Has NCCL listen on the interface with this address, unless NCCL_SOCKET_IFNAME is set. Call it before NCCL starts.
void confine_nccl_to(const std::string& address);

}  // namespace troupe
