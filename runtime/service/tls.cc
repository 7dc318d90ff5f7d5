#include "runtime/service/tls.h"

#include <openssl/err.h>
#include <openssl/sha.h>
#include <openssl/ssl.h>

#include <algorithm>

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
  SSL_set_bio(ssl.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  // No authority is trusted, so a server that answers with a certificate in place of the key fails.
  if (is_client) SSL_set_verify(ssl.get(), SSL_VERIFY_PEER, nullptr);
  is_client ? SSL_set_connect_state(ssl.get()) : SSL_set_accept_state(ssl.get());
  return ssl;
}

bool TlsStream::handshake(const Deadline& deadline) {
  while (true) {
    ERR_clear_error();
    const int outcome = SSL_get_error(ssl_.get(), SSL_do_handshake(ssl_.get()));
    // After a failure, these are the alert.
    const bool sent = send_records(deadline);
    if (outcome == SSL_ERROR_NONE && SSL_session_reused(ssl_.get()) == 1) return sent;
    if (outcome != SSL_ERROR_WANT_READ) {
      throw WrongKey(
          fmt::format("the two ends have different keys, or different releases of dspark (TLS: {}); give the "
                      "client a copy of serve.secret_file",
                      last_error()));
    }
    if (!sent || !receive_records(deadline)) return false;
  }
}

// In pieces, so that the peer decrypts one while the next is encrypted.
bool TlsStream::send(std::span<const std::byte> bytes, const Deadline& deadline) {
  constexpr size_t kPieceBytes = 63 << 10;
  if (SSL_is_init_finished(ssl_.get()) == 0) return false;
  for (size_t written = 0; !bytes.empty(); bytes = bytes.subspan(written)) {
    const size_t size = std::min(bytes.size(), kPieceBytes);
    if (SSL_write_ex(ssl_.get(), bytes.data(), size, &written) != 1 || !send_records(deadline)) return false;
  }
  return true;
}

bool TlsStream::receive(std::span<std::byte>& rest, const Deadline& deadline) {
  while (!rest.empty()) {
    ERR_clear_error();
    size_t read = 0;
    const int outcome = SSL_get_error(ssl_.get(), SSL_read_ex(ssl_.get(), rest.data(), rest.size(), &read));
    rest = rest.subspan(read);
    if (outcome == SSL_ERROR_NONE) continue;
    if (outcome != SSL_ERROR_WANT_READ) fail("the connection is damaged (TLS: {})", last_error());
    if (!receive_records(deadline)) return false;
  }
  return true;
}

bool TlsStream::send_records(const Deadline& deadline) {
  if (is_stuck_) return false;
  BIO* pending = SSL_get_wbio(ssl_.get());
  records_.resize(BIO_ctrl_pending(pending));
  if (records_.empty()) return true;
  BIO_read(pending, records_.data(), static_cast<int>(records_.size()));
  is_stuck_ = !stream_.send(records_, deadline);
  return !is_stuck_;
}

bool TlsStream::receive_records(const Deadline& deadline) {
  const std::span arrived = stream_.receive(deadline);
  return BIO_write(SSL_get_rbio(ssl_.get()), arrived.data(), static_cast<int>(arrived.size())) > 0;
}

}  // namespace dspark
