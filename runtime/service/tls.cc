#include "runtime/service/tls.h"

#include <openssl/err.h>
#include <openssl/sha.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace dspark {
namespace {

constexpr std::array<unsigned char, 6> kIdentity{'d', 's', 'p', 'a', 'r', 'k'};
/// TLS_AES_128_GCM_SHA256
constexpr std::array<unsigned char, 2> kCipher{0x13, 0x01};

const char* last_error() {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "it was closed";
}

/// How OpenSSL takes an external pre-shared key.
int make_session(SSL* ssl, SSL_SESSION** session) {
  const std::span key = static_cast<const TlsContext*>(SSL_CTX_get_app_data(SSL_get_SSL_CTX(ssl)))->key();
  *session = SSL_SESSION_new();
  const bool made = *session != nullptr && SSL_SESSION_set1_master_key(*session, key.data(), key.size()) == 1 &&
                    SSL_SESSION_set_cipher(*session, SSL_CIPHER_find(ssl, kCipher.data())) == 1 &&
                    SSL_SESSION_set_protocol_version(*session, TLS1_3_VERSION) == 1;
  return made ? 1 : 0;
}

int offer_key(SSL* ssl, const EVP_MD* /*digest*/, const unsigned char** identity, size_t* size, SSL_SESSION** session) {
  *identity = kIdentity.data();
  *size = kIdentity.size();
  return make_session(ssl, session);
}

int find_key(SSL* ssl, const unsigned char* /*identity*/, size_t /*size*/, SSL_SESSION** session) {
  return make_session(ssl, session);
}

}  // namespace

TlsContext::TlsContext(std::string_view secret) : context_(SSL_CTX_new(TLS_method()), SSL_CTX_free) {
  SHA256(reinterpret_cast<const unsigned char*>(secret.data()), secret.size(), key_.data());
  SSL_CTX* context = context_.get();
  if (context == nullptr || SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) != 1 ||
      SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") != 1) {
    fail("OpenSSL cannot start TLS 1.3: {}", last_error());
  }
  SSL_CTX_set_app_data(context, this);
  SSL_CTX_set_psk_use_session_callback(context, offer_key);
  SSL_CTX_set_psk_find_session_callback(context, find_key);
  SSL_CTX_set_num_tickets(context, 0);
}

TlsStream::Ssl TlsStream::start(const TlsContext& context, bool is_client) {
  Ssl ssl(SSL_new(context.handle()), SSL_free);
  if (!ssl) fail("OpenSSL cannot start a connection: {}", last_error());
  static BIO_METHOD* const method = [] {
    BIO_METHOD* made = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "UCP stream");
    BIO_meth_set_write(made, write_record);
    BIO_meth_set_read(made, read_record);
    BIO_meth_set_ctrl(made, [](BIO*, int command, long, void*) { return command == BIO_CTRL_FLUSH ? 1L : 0L; });
    return made;
  }();
  BIO* bio = BIO_new(method);
  BIO_set_data(bio, this);
  BIO_set_init(bio, 1);
  SSL_set_bio(ssl.get(), bio, bio);
  // No authority is trusted, so a server that answers with a certificate in place of the key fails.
  if (is_client) SSL_set_verify(ssl.get(), SSL_VERIFY_PEER, nullptr);
  is_client ? SSL_set_connect_state(ssl.get()) : SSL_set_accept_state(ssl.get());
  return ssl;
}

// A transfer that is late still reads its record, so nothing is sent after it.
int TlsStream::write_record(BIO* bio, const char* bytes, int size) {
  auto& self = *static_cast<TlsStream*>(BIO_get_data(bio));
  self.is_stuck_ = self.is_stuck_ || !self.stream_.send(std::as_bytes(std::span(bytes, size)), *self.deadline_);
  return self.is_stuck_ ? -1 : size;
}

int TlsStream::read_record(BIO* bio, char* bytes, int size) {
  auto& self = *static_cast<TlsStream*>(BIO_get_data(bio));
  BIO_clear_retry_flags(bio);
  if (self.arrived_.empty()) self.arrived_ = self.stream_.receive(*self.deadline_);
  if (self.arrived_.empty()) {
    BIO_set_retry_read(bio);
    return -1;
  }
  const size_t count = std::min<size_t>(size, self.arrived_.size());
  std::memcpy(bytes, self.arrived_.data(), count);
  self.arrived_ = self.arrived_.subspan(count);
  return static_cast<int>(count);
}

bool TlsStream::handshake(const Deadline& deadline) {
  deadline_ = &deadline;
  ERR_clear_error();
  const int outcome = SSL_get_error(ssl_.get(), SSL_do_handshake(ssl_.get()));
  if (outcome == SSL_ERROR_NONE && SSL_session_reused(ssl_.get()) == 1) return true;
  if (outcome == SSL_ERROR_WANT_READ || is_stuck_) return false;
  throw WrongKey(
      fmt::format("the two ends have different keys, or different releases of dspark (TLS: {}); give the client a copy "
                  "of serve.secret_file",
                  last_error()));
}

bool TlsStream::send(std::span<const std::byte> bytes, const Deadline& deadline) {
  deadline_ = &deadline;
  size_t written = 0;
  return SSL_is_init_finished(ssl_.get()) == 1 && !is_stuck_ &&
         SSL_write_ex(ssl_.get(), bytes.data(), bytes.size(), &written) == 1;
}

bool TlsStream::receive(std::span<std::byte>& rest, const Deadline& deadline) {
  deadline_ = &deadline;
  while (!rest.empty()) {
    ERR_clear_error();
    size_t read = 0;
    const int outcome = SSL_get_error(ssl_.get(), SSL_read_ex(ssl_.get(), rest.data(), rest.size(), &read));
    rest = rest.subspan(read);
    if (outcome == SSL_ERROR_WANT_READ) return false;
    if (outcome != SSL_ERROR_NONE) fail("the connection is damaged (TLS: {})", last_error());
  }
  return true;
}

}  // namespace dspark
