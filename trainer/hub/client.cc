#include "trainer/hub/client.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "autograd/base/status.h"
#include "trainer/hub/digest.h"
#include "trainer/hub/names/hub_name.h"
#include "trainer/hub/url.h"
#include "trainer/io/file.h"
#include "trainer/io/json.h"
#include "trainer/io/path.h"

namespace weft::trainer::hub {
namespace {

constexpr int kMaxRedirects = 10;
constexpr size_t kMaxListingBytes = size_t{64} << 20;
constexpr int kAttempts = 6;
// Give up soon on a server that never answers: the name may be a mistyped folder, on a machine with
// no network.
constexpr int kAttemptsToReachServer = 3;

bool IsTemporary(int status) {
  return status == 408 || status == 429 || (status >= 500 && status != 501);  // Not Implemented.
}

bool IsHash(std::string_view etag) { return IsHexadecimal(etag, 40) || IsHexadecimal(etag, 64); }

// A large file is stored on another host, which may not answer HEAD. The redirect has its hash and
// size.
bool DescribesLargeFile(const HttpResponse& response) {
  return !response.Header("x-linked-etag").empty() && response.Count("x-linked-size");
}

absl::StatusOr<RemoteFile> Describe(const HttpResponse& response, std::string_view name) {
  std::string_view etag = response.Header("x-linked-etag");
  if (etag.empty()) etag = response.Header("etag");
  etag = absl::StripSuffix(absl::StripPrefix(absl::StripPrefix(etag, "W/"), "\""), "\"");
  std::optional<int64_t> size = response.Count("x-linked-size");
  if (!size) size = response.Count("content-length");
  const std::string_view commit = response.Header("x-repo-commit");
  if (!size || !IsCommit(commit) || !IsSafeRelativePath(etag) || etag != PercentEncoded(etag)) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the server is not a Hugging Face hub: it gives no proper commit, ETag and size for ",
        name));
  }
  RemoteFile file = {std::string(name), std::string(commit), std::string(etag), *size};
  // A mirror's own ETag, made of a date and a size, may be the same for two shards. The cache names
  // blobs by ETag and would confuse them, so add a hash of the file's name.
  if (!IsHash(etag))
    absl::StrAppend(&file.etag, "-", absl::Hex(static_cast<uint32_t>(absl::ComputeCrc32c(name))));
  return file;
}

absl::Status CheckContents(const RemoteFile& expected, const std::string& path) {
  if (!IsHash(expected.etag)) return absl::OkStatus();
  const bool is_git = IsHexadecimal(expected.etag, 40);
  WEFT_ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path));
  WEFT_ASSIGN_OR_RETURN(const std::string digest,
                        DigestOf(file, is_git ? DigestKind::kGitBlob : DigestKind::kSha256));
  if (digest == expected.etag) return absl::OkStatus();
  return absl::DataLossError(
      absl::StrCat("it arrived damaged: its hash is ", digest, ", not ", expected.etag));
}

}  // namespace

bool IsWholeCopy(const std::string& path, const RemoteFile& file) {
  const absl::StatusOr<InputFile> copy = InputFile::Open(path);
  return copy.ok() && copy->size() == file.size;
}

std::string Client::UrlOf(std::string_view revision, std::string_view file) const {
  return absl::StrCat(settings_.endpoint, "/", repository_, "/resolve/", PercentEncoded(revision),
                      "/", PercentEncoded(file, "/"));
}

absl::StatusOr<HttpResponse> Client::Follow(HttpRequest request) {
  // The hub's headers, which a host that it redirects to will not repeat.
  std::map<std::string, std::string> of_hub;
  for (int hop = 0; hop <= kMaxRedirects; ++hop) {
    const bool is_endpoint = OriginOf(request.url) == OriginOf(settings_.endpoint);
    request.bearer_token = is_endpoint ? settings_.token : "";
    // A redirect within the endpoint need not repeat its password.
    if (is_endpoint)
      request.url.replace(0, AuthorityOf(request.url).size(), AuthorityOf(settings_.endpoint));
    absl::StatusOr<HttpResponse> sent = http_.Send(request);
    if (!sent.ok() && !is_endpoint && absl::IsUnavailable(sent.status()))
      return WithContext(sent.status(), OriginOf(request.url));
    WEFT_ASSIGN_OR_RETURN(HttpResponse response, std::move(sent));
    has_reached_server_ = true;
    requested_delay_ = response.RequestedDelay();
    for (const char* name : {"x-repo-commit", "x-linked-etag", "x-linked-size"}) {
      if (!response.Header(name).empty()) of_hub.emplace(name, response.Header(name));
    }
    for (const auto& [name, value] : of_hub) response.headers[name] = value;
    if (response.redirect.empty()) return response;
    if (!request.receive && DescribesLargeFile(response)) {
      response.status = 200;
      return response;
    }
    request.url = response.redirect;
  }
  return absl::FailedPreconditionError("the server redirects without end");
}

absl::Status Client::Refusal(const HttpResponse& response, std::string_view revision) const {
  const int status = response.status;
  const std::string_view code = response.Header("x-error-code");
  const std::string_view about_token = settings_.token.empty()
                                           ? "set HF_TOKEN or run `hf auth login`"
                                           : "check that the token in use has access to it";
  if (code == "GatedRepo") {
    return absl::PermissionDeniedError(absl::StrCat("the model is gated: accept its terms at ",
                                                    WithoutSecrets(settings_.endpoint), "/",
                                                    repository_, ", and ", about_token));
  }
  if (code == "RevisionNotFound")
    return absl::NotFoundError(absl::StrCat("the model has no revision ", revision));
  const std::string answer = absl::StrCat("the server answers HTTP ", status);
  if (status == 429) return absl::UnavailableError(answer + ": its rate limit has been reached");
  if (IsTemporary(status)) return absl::UnavailableError(answer);
  if (status != 401 && status != 403 && status != 404) return absl::FailedPreconditionError(answer);
  // A signed link may have expired. The next attempt asks the hub for a new one.
  if (code.empty() && response.origin != OriginOf(settings_.endpoint)) {
    return absl::UnavailableError(
        absl::StrCat(response.origin, ", to which the hub redirects, answers HTTP ", status));
  }
  if (response.Header("x-error-message").starts_with("Invalid credentials")) {
    return absl::PermissionDeniedError(
        "the token in use is not valid: replace HF_TOKEN, or run `hf auth login`");
  }
  if (status == 403 && code != "RepoNotFound") {
    return absl::PermissionDeniedError(
        absl::StrCat(answer, ": access is refused; if the model is private, ", about_token));
  }
  // The hub does not tell a private model from a missing one.
  return absl::NotFoundError(
      absl::StrCat("there is no such model (HTTP ", status, "); if it is private, ", about_token));
}

absl::Status Client::Retry(absl::FunctionRef<absl::Status(bool&)> attempt) {
  for (int failures = 0;;) {
    bool advanced = false;
    requested_delay_ = absl::ZeroDuration();
    absl::Status status = attempt(advanced);
    failures = advanced ? 1 : failures + 1;
    const int attempts = has_reached_server_ ? kAttempts : kAttemptsToReachServer;
    if (!absl::IsUnavailable(status) || failures >= attempts) return status;
    const absl::Duration delay =
        std::max(settings_.first_retry_delay * (1 << (failures - 1)), requested_delay_);
    if (delay >= absl::Seconds(2)) {
      *settings_.log << absl::StrCat(settings_.log_is_terminal ? "\r\x1b[K" : "",
                                     "warning: ", repository_, ": ", status.message(),
                                     "; trying again in ", absl::FormatDuration(delay), "\n");
    }
    settings_.sleep(delay);
  }
}

absl::StatusOr<RemoteFile> Client::LookUp(std::string_view revision, std::string_view file,
                                          bool retry) {
  RemoteFile found = {std::string(file)};
  const auto attempt = [&](bool& /*advanced*/) -> absl::Status {
    WEFT_ASSIGN_OR_RETURN(
        const HttpResponse response,
        Follow({.url = UrlOf(revision, file), .timeout = settings_.lookup_timeout}));
    if (response.succeeded()) {
      WEFT_ASSIGN_OR_RETURN(found, Describe(response, file));
      return absl::OkStatus();
    }
    const std::string_view code = response.Header("x-error-code");
    if (response.status != 404 || (!code.empty() && code != "EntryNotFound"))
      return Refusal(response, revision);
    found.is_confirmed_absent = !code.empty();
    return absl::OkStatus();
  };
  bool advanced = false;
  WEFT_RETURN_IF_ERROR(retry ? Retry(attempt) : attempt(advanced));
  if (found.exists() && IsCommit(revision) && found.commit != revision) {
    return absl::FailedPreconditionError(
        absl::StrCat("the server offers ", file, " of commit ", found.commit, ", not ", revision));
  }
  return found;
}

absl::StatusOr<std::optional<std::vector<std::string>>> Client::ListFiles(std::string_view commit) {
  std::string body;
  const HttpRequest request = {
      .url = absl::StrCat(settings_.endpoint, "/api/models/", repository_, "/revision/", commit),
      .timeout = settings_.lookup_timeout,
      .receive = [&](const HttpResponse& /*response*/, std::string_view piece) {
        body += piece;
        return body.size() <= kMaxListingBytes
                   ? absl::OkStatus()
                   : absl::OutOfRangeError("the list of files is too long");
      }};
  const absl::Status status = Retry([&](bool& /*advanced*/) -> absl::Status {
    body.clear();
    WEFT_ASSIGN_OR_RETURN(const HttpResponse response, Follow(request));
    return IsTemporary(response.status) ? Refusal(response, commit) : absl::OkStatus();
  });
  WEFT_RETURN_IF_ERROR(WithContext(status, "cannot list the model's files"));
  const Json model = ParseJson(body).value_or(Json());
  const Json::Array& files = ListField(model, "siblings");
  if (files.empty()) return std::nullopt;
  std::vector<std::string> names;
  for (const Json& file : files) {
    if (const std::string* name = FieldOf(file, "rfilename").string()) names.push_back(*name);
  }
  return names;
}

absl::Status Client::Complete(const RemoteFile& file, const std::string& partial,
                              absl::FunctionRef<void(int64_t)> progress) {
  const Descriptor output(open(partial.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  int64_t size = output.get() < 0 ? -1 : lseek(output.get(), 0, SEEK_END);
  if (size < 0) return FileError(partial, "write", errno);
  if (size > file.size) return absl::DataLossError("an earlier download of it is too long");

  int64_t most = size;
  WEFT_RETURN_IF_ERROR(Retry([&](bool& advanced) -> absl::Status {
    if (size == file.size) return absl::OkStatus();
    bool is_first = true;
    const auto receive = [&](const HttpResponse& response, std::string_view piece) {
      // A server may ignore the range, and send the whole file.
      if (std::exchange(is_first, false) && response.status != 206) size = 0;
      if (std::ssize(piece) > file.size - size)
        return absl::DataLossError(
            absl::StrCat("it has more than the ", file.size, " bytes announced"));
      // Not kUnavailable, since asking the server again does not empty a disk.
      if (const absl::Status written = WriteAt(output, partial, size, piece); !written.ok())
        return absl::InternalError(written.message());
      size += std::ssize(piece);
      advanced = advanced || size > most;
      most = std::max(most, size);
      progress(size);
      return absl::OkStatus();
    };
    WEFT_ASSIGN_OR_RETURN(const HttpResponse response,
                          Follow({.url = UrlOf(file.commit, file.name),
                                  .first_byte = size,
                                  .timeout = settings_.download_timeout,
                                  .receive = receive}));
    if (response.status == 404)
      return absl::UnavailableError("the server has announced it, but answers HTTP 404");
    if (!response.succeeded()) return Refusal(response, file.commit);
    if (size == file.size) return absl::OkStatus();
    return absl::UnavailableError(
        absl::StrCat("it ends after ", size, " of ", file.size, " bytes"));
  }));
  if (fsync(output.get()) != 0) return FileError(partial, "write", errno);
  return CheckContents(file, partial);
}

absl::Status Client::Download(const RemoteFile& file, const std::string& path,
                              absl::FunctionRef<void(int64_t)> progress) {
  const std::string partial = path + ".incomplete";
  absl::Status status;
  // Try twice: the damage may be in an earlier partial download.
  for (int round = 0; round < 2; ++round) {
    status = Complete(file, partial, progress);
    if (!absl::IsDataLoss(status)) break;
    WEFT_RETURN_IF_ERROR(RemovePath(partial));
  }
  if (status.ok()) status = Rename(partial, path);
  // Where there are no locks, another process may have finished first.
  if (IsWholeCopy(path, file)) return absl::OkStatus();
  return WithContext(status, absl::StrCat("cannot download ", file.name));
}

}  // namespace weft::trainer::hub
