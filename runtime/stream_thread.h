// Streams and events on the CPU. Nothing here allocates once it has been created.
#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace weft::runtime {

// The events of a run, and the first failure of any run. Thread-safe.
class Events {
 public:
  explicit Events(int count) : events_(count) {}

  // Before each run.
  void Reset();
  void Record(int event);
  // Returns false, without waiting any longer, once there has been a failure.
  bool Await(int event);

  void Fail(const absl::Status& status);
  absl::Status status() const;

 private:
  struct Event {
    bool recorded = false;
    // Each event has its own, since waking another stream needlessly takes a core from compute.
    std::condition_variable changed;
  };

  mutable std::mutex mutex_;
  std::vector<Event> events_;
  absl::Status status_;
};

// A thread that runs one stream of a program each time that it is started.
class StreamThread {
 public:
  // Returns once the thread is ready.
  static absl::StatusOr<std::unique_ptr<StreamThread>> Create(std::function<void(int program)> run);
  ~StreamThread();

  void Start(int program);
  // Waits for the run that was started.
  void Finish();

 private:
  static constexpr int kStarting = -1;
  static constexpr int kIdle = -2;
  static constexpr int kQuit = -3;

  StreamThread() = default;
  void Order(int order);
  void Work(const std::function<void(int)>& run);

  std::mutex mutex_;
  std::condition_variable changed_;
  int order_ = kStarting;  // One of the above, or the program that is to run.
  std::thread thread_;
};

}  // namespace weft::runtime
