#include "trainer/testing/mock_hub.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <optional>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "glog/logging.h"
#include "trainer/hub/digest.h"
#include "trainer/io/json.h"
#include "trainer/io/path.h"

namespace weft::trainer::hub {
namespace {

std::string Response(int status, std::string_view headers, std::string_view body = "") {
  return absl::StrCat("HTTP/1.1 ", status, " Mock\r\nConnection: close\r\n", headers,
                      "Content-Length: ", body.size(), "\r\n\r\n", body);
}

std::string Header(std::string_view name, const absl::AlphaNum& value) {
  return absl::StrCat(name, ": ", value, "\r\n");
}

std::optional<MockHub::Request> ReadRequest(int connection) {
  std::string text;
  for (char c = 0; !text.ends_with("\r\n\r\n"); text += c) {
    if (recv(connection, &c, 1, 0) != 1) return std::nullopt;
  }
  const std::vector<std::string> words = absl::StrSplit(text, ' ');
  MockHub::Request request = {words[0], words[1]};
  for (std::string_view line : absl::StrSplit(text, "\r\n")) {
    if (absl::ConsumePrefix(&line, "Authorization: Bearer ")) request.token = line;
    if (absl::ConsumePrefix(&line, "Authorization: Basic ")) request.basic_credentials = line;
    if (absl::ConsumePrefix(&line, "Range: bytes="))
      request.first_byte = std::stoll(std::string(line));
  }
  return request;
}

}  // namespace

MockHub::MockHub(std::string scratch) : scratch_(std::move(scratch)) {
  for (Host& host : hosts_) {
    host.socket = Descriptor(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof(address);
    PCHECK(bind(host.socket.get(), generic, size) == 0 && listen(host.socket.get(), 64) == 0 &&
           getsockname(host.socket.get(), generic, &size) == 0);
    host.origin = absl::StrCat("http://127.0.0.1:", ntohs(address.sin_port));
    host.thread = std::thread(&MockHub::Serve, this, host.socket.get(), &host == &hosts_[1]);
  }
}

MockHub::~MockHub() { Stop(); }

void MockHub::Stop() {
  for (Host& host : hosts_) {
    shutdown(host.socket.get(), SHUT_RDWR);
    if (host.thread.joinable()) host.thread.join();
  }
}

std::string MockHub::Publish(const Files& files, const std::string& revision) {
  const std::scoped_lock lock(mutex_);
  std::string commit =
      absl::StrCat(std::string(38, 'c'), absl::Hex(files_.size(), absl::kZeroPad2));
  files_[commit] = files;
  commits_[commit] = commits_[absl::StrReplaceAll(revision, {{"/", "%2F"}})] = commit;
  return commit;
}

void MockHub::Gate(std::string token) {
  const std::scoped_lock lock(mutex_);
  gate_token_ = std::move(token);
}

void MockHub::OverrideEtags(std::string etag) {
  const std::scoped_lock lock(mutex_);
  etag_ = std::move(etag);
}

void MockHub::Inject(std::deque<Fault> faults) {
  const std::scoped_lock lock(mutex_);
  faults_ = std::move(faults);
}

void MockHub::AnswerWith(const std::string& part, const Answer& answer, int times) {
  const std::scoped_lock lock(mutex_);
  answers_[part].assign(times, answer);
}

void MockHub::ActAsMirror() {
  const std::scoped_lock lock(mutex_);
  is_mirror_ = true;
}

std::vector<MockHub::Request> MockHub::TakeRequests(std::string_view method,
                                                    std::string_view part) {
  const std::scoped_lock lock(mutex_);
  std::vector<Request> requests = std::exchange(requests_, {});
  std::erase_if(requests, [&](const Request& request) {
    return request.method != method || !absl::StrContains(request.path, part);
  });
  return requests;
}

void MockHub::Serve(int socket, bool is_storage) {
  while (true) {
    const Descriptor connection(accept4(socket, nullptr, nullptr, SOCK_CLOEXEC));
    if (connection.get() < 0) return;
    std::optional<Request> request = ReadRequest(connection.get());
    if (!request) continue;
    request->at_storage = is_storage;
    std::unique_lock lock(mutex_);
    requests_.push_back(*request);
    std::string answer = Respond(*request);
    lock.unlock();
    if (request->method == "HEAD") answer.resize(answer.find("\r\n\r\n") + 4);
    send(connection.get(), answer.data(), answer.size(), MSG_NOSIGNAL);
  }
}

std::string MockHub::EtagOf(const std::string& contents, bool is_large) const {
  if (!etag_.empty()) return etag_;
  const std::string path = JoinPath(scratch_, "hashed");
  CHECK(WriteFile(path, contents).ok());
  return DigestOf(InputFile::Open(path).value(),
                  is_large ? DigestKind::kSha256 : DigestKind::kGitBlob)
      .value();
}

std::string MockHub::Respond(const Request& request) {
  for (auto& [part, answers] : answers_) {
    if (answers.empty() || !absl::StrContains(request.path, part)) continue;
    const Answer answer = answers.front();
    answers.pop_front();
    return Response(answer.status, answer.headers);
  }
  return request.at_storage ? AnswerAsStorage(request) : AnswerAsHub(request);
}

std::string MockHub::AnswerAsHub(const Request& request) {
  std::string_view path = request.path;
  // The hub redirects an old name that has no owner, such as "gpt2".
  if (path.starts_with("/model/"))
    return Response(307, Header("Location", absl::StrCat("/org", path)));
  const bool lists = absl::ConsumePrefix(&path, "/api/models/org/model/revision/");
  if (!lists && !absl::ConsumePrefix(&path, "/org/model/resolve/"))
    return Response(401, Header("X-Error-Code", "RepoNotFound"));
  if (!gate_token_.empty() && request.token != gate_token_)
    return Response(request.token.empty() ? 401 : 403, Header("X-Error-Code", "GatedRepo"));
  const std::pair<std::string, std::string> parts = absl::StrSplit(path, absl::MaxSplits('/', 1));
  if (!commits_.contains(parts.first))
    return Response(404, Header("X-Error-Code", "RevisionNotFound"));
  const std::string& commit = commits_[parts.first];
  if (lists) {
    Json::Array names;
    for (const auto& [name, contents] : files_[commit])
      names.emplace_back(Json::Object{{"rfilename", name}});
    return Response(200, "", Json(Json::Object{{"siblings", names}}).Dump());
  }
  const std::string of_commit = Header("X-Repo-Commit", commit);
  const auto file = files_[commit].find(absl::StrReplaceAll(parts.second, {{"%20", " "}}));
  if (file == files_[commit].end())
    return Response(404, is_mirror_ ? "" : of_commit + Header("X-Error-Code", "EntryNotFound"));
  const bool is_large = file->first.ends_with(".safetensors");
  const std::string etag = EtagOf(file->second, is_large);
  const std::string quoted = absl::StrCat("\"", etag, "\"");
  if (!is_large) return Response(200, of_commit + Header("ETag", quoted), file->second);
  storage_["/stored/" + etag] = file->second;
  return Response(302, of_commit + Header("X-Linked-ETag", quoted) +
                           Header("X-Linked-Size", file->second.size()) +
                           Header("Location", absl::StrCat(hosts_[1].origin, "/stored/", etag)));
}

std::string MockHub::AnswerAsStorage(const Request& request) {
  std::optional<Fault> fault;
  if (!faults_.empty()) {
    fault = faults_.front();
    faults_.pop_front();
  }
  if (fault == Fault::kBusy) return Response(503, "", "try later");
  const int64_t first = fault == Fault::kIgnoresRange ? 0 : request.first_byte;
  std::string body = storage_[request.path].substr(first);
  if (fault == Fault::kWrongByte) ++body.back();
  if (fault == Fault::kTooLong) body += "more";
  std::string answer = Response(first > 0 ? 206 : 200, "", body);
  if (fault == Fault::kCutInHalf) answer.resize(answer.size() - (body.size() / 2));
  return answer;
}

}  // namespace weft::trainer::hub
