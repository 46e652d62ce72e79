#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "messages/fields.h"
#include "messages/supervision.h"
#include "messages/weights.h"

/// What a cluster's processes tell each other, besides the roles' requests.
namespace troupe {

/// From a node that has just started. It is answered with an Assignment.
struct Join {
  std::string name;         ///< The name of a node in the plan, or empty for a generator that a user adds.
  std::int64_t launch = 0;  ///< Which of the launcher's attempts this is; 0 if a user started it.
  std::string host;
  std::int64_t pid = 0;

  TROUPE_FIELDS(name, launch, host, pid)
};

/// A file on the controller's host.
struct ShippedFile {
  std::string path;
  std::int64_t size = 0;
  std::int64_t modified = 0;  ///< In nanoseconds.
  bool executable = false;
  std::optional<std::string> text;  ///< A script's content, as it was at the launch.

  bool operator==(const ShippedFile&) const = default;

  TROUPE_FIELDS(path, size, modified, executable, text)
};

struct ShippedModel {
  std::string name;
  std::map<std::string, std::string> files;  ///< Its config and tokenizer.
  std::vector<ShippedFile> weights;
  bool random_weights = false;

  TROUPE_FIELDS(name, files, weights, random_weights)
};

struct WorkerSpec {
  std::string role;
  std::int64_t rank = 0;
  ShippedModel model;                     ///< Of a generator or a trainer.
  std::optional<ShippedModel> reference;  ///< Of the policy, if it is not `model`.
  std::vector<ShippedFile> files;         ///< Of a reward worker.
  std::vector<std::int64_t> devices;

  TROUPE_FIELDS(role, rank, model, reference, files, devices)
};

struct Assignment {
  std::int64_t node = 0;  ///< Names this process in its later messages. Never used twice.
  std::string config;     ///< YAML.
  std::vector<WorkerSpec> workers;
  std::int64_t nodes_on_host = 1;

  TROUPE_FIELDS(node, config, workers, nodes_on_host)
};

/// A node has started its workers. It comes with one actor for each WorkerSpec.
struct Ready {
  std::int64_t node = 0;

  TROUPE_FIELDS(node)
};

struct Heartbeat {
  std::int64_t node = 0;
  std::vector<RoleStatus> workers;  ///< Empty until the node is ready.

  TROUPE_FIELDS(node, workers)
};

/// Sent by a node that is about to exit.
struct NodeFailure {
  std::int64_t node = 0;
  std::string cause;
  bool signalled = false;  ///< The node got a signal but still works, and stays if the run is saving before it stops.

  TROUPE_FIELDS(node, cause, signalled)
};

/// Tells a node to exit: with status 0 if the reason is empty.
struct Dismissal {
  std::string reason;

  TROUPE_FIELDS(reason)
};

/// Asks for a bounded piece of a shipped file.
struct FileRequest {
  std::string path;
  std::int64_t offset = 0;

  TROUPE_FIELDS(path, offset)
};

struct Bytes {
  std::string bytes;

  TROUPE_FIELDS(bytes)
};

/// Sets an entry of the rendezvous table, through which trainer ranks, and the two ends of a link, find each other.
struct SetEntry {
  std::int64_t node = 0;
  std::string key;
  std::string value;

  TROUPE_FIELDS(node, key, value)
};

/// Is answered with Bytes once the entry is set.
struct GetEntry {
  std::string key;

  TROUPE_FIELDS(key)
};

/// A version, and where to fetch it. With an empty endpoint no version is available.
struct WeightOffer {
  std::int64_t incarnation = 0;
  Version version = 0;
  TensorsAddress source;

  bool operator==(const WeightOffer&) const = default;

  TROUPE_FIELDS(incarnation, version, source)
};

struct Recipient {
  std::int64_t node = 0;
  std::string host;

  TROUPE_FIELDS(node, host)
};

/// All the generators that are ready.
struct Recipients {
  std::vector<Recipient> generators;

  TROUPE_FIELDS(generators)
};

/// Has a generator fetch a version. It is answered with the address at which that generator then offers it to others.
struct Delivery {
  std::int64_t node = 0;
  WeightOffer offer;

  TROUPE_FIELDS(node, offer)
};

/// A worker of a pool.
struct Member {
  std::int64_t node = 0;

  TROUPE_FIELDS(node)
};

}  // namespace troupe
