#include "sources/host/grpc_call.h"

#include <nghttp2/nghttp2.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <memory>

#include "base/fd.h"
#include "base/files.h"
#include "base/format.h"
#include "base/text.h"

namespace gpuvet::host {
namespace {

constexpr size_t kLargestAnswer = 16 * kMiB;
constexpr size_t kPrefixBytes = 5;  // a flag for compression, and the length

struct Call {
  int socket = -1;
  std::string body;
  TextMap headers;
  bool closed = false;
};

Call& CallOf(void* user_data) { return *static_cast<Call*>(user_data); }

using Http2Session = std::unique_ptr<nghttp2_session, void (*)(nghttp2_session*)>;

Http2Session StartSession(Call& call) {
  nghttp2_session_callbacks* callbacks = nullptr;
  nghttp2_session* session = nullptr;
  if (nghttp2_session_callbacks_new(&callbacks) != 0) return {nullptr, nghttp2_session_del};
  nghttp2_session_callbacks_set_send_callback(
      callbacks, [](nghttp2_session*, const uint8_t* data, size_t size, int, void* user) -> ssize_t {
        const ssize_t sent = send(CallOf(user).socket, data, size, MSG_NOSIGNAL);
        if (sent >= 0) return sent;
        return errno == EAGAIN ? NGHTTP2_ERR_WOULDBLOCK : NGHTTP2_ERR_CALLBACK_FAILURE;
      });
  nghttp2_session_callbacks_set_on_data_chunk_recv_callback(
      callbacks, [](nghttp2_session*, uint8_t, int32_t, const uint8_t* data, size_t size, void* user) {
        CallOf(user).body.append(reinterpret_cast<const char*>(data), size);
        return 0;
      });
  nghttp2_session_callbacks_set_on_header_callback(
      callbacks, [](nghttp2_session*, const nghttp2_frame*, const uint8_t* name, size_t name_size,
                    const uint8_t* value, size_t value_size, uint8_t, void* user) {
        const std::string key(reinterpret_cast<const char*>(name), name_size);
        if (key == "grpc-status" || key == "grpc-message")
          CallOf(user).headers[key].assign(reinterpret_cast<const char*>(value), value_size);
        return 0;
      });
  nghttp2_session_callbacks_set_on_stream_close_callback(callbacks,
                                                         [](nghttp2_session*, int32_t, uint32_t, void* user) {
                                                           CallOf(user).closed = true;
                                                           return 0;
                                                         });
  nghttp2_session_client_new(&session, callbacks, &call);
  nghttp2_session_callbacks_del(callbacks);
  return {session, nghttp2_session_del};
}

bool Submit(nghttp2_session* session, std::string_view method) {
  const auto header = [](std::string_view name, std::string_view value) {
    const auto bytes = [](std::string_view text) {
      return reinterpret_cast<uint8_t*>(const_cast<char*>(text.data()));
    };
    return nghttp2_nv{bytes(name), bytes(value), name.size(), value.size(), NGHTTP2_NV_FLAG_NONE};
  };
  const std::array headers = {header(":method", "POST"),
                              header(":scheme", "http"),
                              header(":path", method),
                              header(":authority", "localhost"),
                              header("content-type", "application/grpc"),
                              header("te", "trailers")};
  const nghttp2_data_provider empty_message{{},
                                            [](nghttp2_session*, int32_t, uint8_t* buffer, size_t room,
                                               uint32_t* flags, nghttp2_data_source*, void*) -> ssize_t {
                                              if (room < kPrefixBytes) return NGHTTP2_ERR_CALLBACK_FAILURE;
                                              std::memset(buffer, 0, kPrefixBytes);
                                              *flags |= NGHTTP2_DATA_FLAG_EOF;
                                              return kPrefixBytes;
                                            }};
  return nghttp2_submit_settings(session, NGHTTP2_FLAG_NONE, nullptr, 0) == 0 &&
         nghttp2_submit_request(session, nullptr, headers.data(), headers.size(), &empty_message, nullptr) >
             0;
}

Result<Fd> Connect(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof address.sun_path) return Error{"the path is too long for a socket"};
  path.copy(address.sun_path, path.size());
  Fd connection(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!connection ||
      connect(connection.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
    return SystemError("cannot connect");
  return connection;
}

Result<std::string> MessageOf(const Call& call) {
  if (const std::string status = ValueIn(call.headers, "grpc-status"); status != "0")
    return Error{
        Format("the call failed with gRPC status '{}' {}", status, ValueIn(call.headers, "grpc-message"))};
  size_t length = 0;
  for (size_t i = 1; i < std::min(kPrefixBytes, call.body.size()); ++i)
    length = length << 8 | static_cast<uint8_t>(call.body[i]);
  if (call.body.size() != kPrefixBytes + length || call.body[0] != 0) return Error{"the answer is malformed"};
  return call.body.substr(kPrefixBytes);
}

}  // namespace

Result<std::string> CallGrpc(const std::string& socket_path, std::string_view method, Duration limit) {
  const Time deadline = Now() + limit;
  const Result<Fd> connection = Connect(socket_path);
  if (!connection) return connection.error();
  Call call{connection->get()};
  const Http2Session session = StartSession(call);
  if (!session || !Submit(session.get(), method)) return Error{"cannot begin the call"};
  for (std::array<uint8_t, 16'384> chunk{}; !call.closed;) {
    if (nghttp2_session_send(session.get()) != 0) return Error{"the connection was lost"};
    pollfd entry{call.socket, POLLIN, 0};
    if (Now() >= deadline || poll(&entry, 1, PollTimeoutMs(deadline)) == 0)
      return Error{Format("no answer within {}", FormatSpan(limit))};
    const ssize_t size = recv(call.socket, chunk.data(), chunk.size(), 0);
    if (size < 0 && (errno == EAGAIN || errno == EINTR)) continue;
    if (size <= 0) return Error{"the connection was lost"};
    if (nghttp2_session_mem_recv(session.get(), chunk.data(), static_cast<size_t>(size)) < 0)
      return Error{"the answer is not HTTP/2"};
    if (call.body.size() > kLargestAnswer)
      return Error{Format("the answer is larger than the limit of {} MiB", kLargestAnswer / kMiB)};
  }
  return MessageOf(call);
}

}  // namespace gpuvet::host
