// A hub on loopback, for tests. Like the real one, it redirects to another host for large files.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "trainer/io/file.h"

namespace weft::trainer::hub {

class MockHub {
 public:
  using Files = std::map<std::string, std::string>;

  struct Request {
    std::string method;
    std::string path;
    std::string token;
    std::string basic_credentials;  // In base64.
    int64_t first_byte = 0;
    bool at_storage = false;
  };

  // What can go wrong with fetching a large file.
  enum class Fault : uint8_t { kBusy, kCutInHalf, kIgnoresRange, kWrongByte, kTooLong };

  // A response with no body. Each header ends in "\r\n".
  struct Answer {
    int status;
    std::string headers;
  };

  // `scratch` is a folder for its own use.
  explicit MockHub(std::string scratch);
  MockHub(const MockHub&) = delete;
  MockHub& operator=(const MockHub&) = delete;
  ~MockHub();

  const std::string& endpoint() const { return hosts_[0].origin; }

  // Makes `files` a revision of "org/model", and returns the commit. Weights are the large files.
  std::string Publish(const Files& files, const std::string& revision = "main");
  void Gate(std::string token);
  void OverrideEtags(std::string etag);
  void Inject(std::deque<Fault> faults);  // One for each of the next requests to storage.
  // Gives `answer` to the next `times` requests, at either host, whose path holds `part`.
  void AnswerWith(const std::string& part, const Answer& answer, int times = 1000);
  void ActAsMirror();  // Its 404 for an absent file then has no error code.
  void Stop();         // Connections are refused from then on.

  // Those since the last call, whose path holds `part`.
  std::vector<Request> TakeRequests(std::string_view method, std::string_view part = "");

 private:
  struct Host {
    Descriptor socket{-1};
    std::string origin;
    std::thread thread;
  };

  void Serve(int socket, bool is_storage);
  std::string Respond(const Request& request);
  std::string AnswerAsHub(const Request& request);
  std::string AnswerAsStorage(const Request& request);
  std::string EtagOf(const std::string& contents, bool is_large) const;

  std::string scratch_;
  std::mutex mutex_;
  std::map<std::string, std::string> commits_;  // By revision, and by themselves.
  std::map<std::string, Files> files_;          // By commit.
  Files storage_;                               // By path.
  std::string gate_token_;
  std::string etag_;
  bool is_mirror_ = false;
  std::map<std::string, std::deque<Answer>> answers_;  // By a part of the path.
  std::deque<Fault> faults_;
  std::vector<Request> requests_;
  std::array<Host, 2> hosts_;  // The hub, and its storage.
};

}  // namespace weft::trainer::hub
