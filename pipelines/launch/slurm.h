#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engines/support/subprocess.h"

namespace troupe {

struct Config;

/// True if the run is meant for Slurm and this process is outside any allocation.
bool must_submit(const Config& config);

/// Submits a job that trains `config` as it is now, and returns its id. A requeued job always resumes. Throws with
/// sbatch's error.
std::string submit_to_slurm(const Config& config, bool resume);

/// How many hosts the run's nodes take.
std::int64_t slurm_host_count(const Config& config);

/// True in a batch job, and false on a login node.
bool on_first_allocated_host();

/// The addresses of this allocation's hosts; none outside an allocation, or if this host is the only one.
std::vector<std::string> allocated_hosts();

/// How many GPUs each host of an allocation has been given, in the hosts' order. Empty if the job has none.
using HostGpus = std::vector<std::int64_t>;
HostGpus allocated_gpus();

/// Runs the command that is appended to it on `host`, which is #N, beside the allocation's other steps. The step has
/// all the GPUs and memory that the job has on that host.
CommandLine step_command(const std::string& name, const std::string& host, const HostGpus& gpus);

}  // namespace troupe
