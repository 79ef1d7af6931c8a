package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"slices"

	"github.com/splitproxy/splitproxy/internal/selfsigned"
	"github.com/splitproxy/splitproxy/proxy/internal/health"
)

// aeadCiphers are the ciphers of TLS 1.2 that Go has and RFC 9113 allows, and our default.
var aeadCiphers = []uint16{
	tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,
	tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,
	tls.TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256, tls.TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
}

// fitForHTTP2 narrows a list of ciphers, in which nil means Go's own.
func fitForHTTP2(ciphers []uint16) []uint16 {
	return slices.DeleteFunc(slices.Clone(aeadCiphers), func(id uint16) bool { return ciphers != nil && !slices.Contains(ciphers, id) })
}

func (c *Config) ensureCertificate() error {
	if c.GetCertificate != nil || c.RefuseTLS {
		return nil
	}
	certificate, err := selfsigned.New(c.TLSCiphers)
	c.GetCertificate = selfsigned.OrRSA(certificate)
	return err
}

// offerTLS returns the config for one handshake, with the certificate and the
// authorities of this moment. crypto/tls resumes a session only if those
// authorities still vouch for its client.
func (p *Proxy) offerTLS(hello *tls.ClientHelloInfo, http2 bool) (*tls.Config, error) {
	policy, err := p.currentTLSPolicy(hello.Context())
	if err != nil {
		return nil, err
	}
	certificate, err := p.config.GetCertificate(hello)
	if err != nil {
		return nil, err
	}
	config := &tls.Config{
		// Small first records help a browser on a slow link, and only cost an ingress.
		DynamicRecordSizingDisabled: true,
		MinVersion:                  policy.min,
		MaxVersion:                  policy.max,
		CipherSuites:                policy.ciphers,
		NextProtos:                  []string{"http/1.1", "http/1.0"},
		WrapSession:                 p.tickets.EncryptTicket,
		UnwrapSession:               p.tickets.DecryptTicket,
	}
	if certificate != nil {
		config.Certificates = []tls.Certificate{*certificate}
	}
	if p.config.GetClientCAs != nil {
		config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, p.config.GetClientCAs()
		if config.ClientCAs == nil { // which would admit any certificate that the system trusts
			return nil, errors.New("GetClientCAs returned nil")
		}
	}
	if http2 && slices.Contains(hello.SupportedProtos, "h2") {
		offerHTTP2(config, *hello)
	}
	return config, nil
}

// offerHTTP2 adds HTTP/2 if the handshake can end on a cipher that is fit for it, and
// that our key can serve. crypto/tls chooses the protocol and the cipher without regard to each other.
func offerHTTP2(config *tls.Config, hello tls.ClientHelloInfo) {
	if config.MaxVersion < tls.VersionTLS13 || !slices.Contains(hello.SupportedVersions, tls.VersionTLS13) {
		fit := fitForHTTP2(config.CipherSuites)
		hello.ServerName = "" // the name is for the client to judge
		hello.CipherSuites = slices.DeleteFunc(slices.Clone(hello.CipherSuites), func(id uint16) bool { return !slices.Contains(fit, id) })
		if len(config.Certificates) == 0 || hello.SupportsCertificate(&config.Certificates[0]) != nil {
			return
		}
		config.CipherSuites = fit
	}
	config.NextProtos = slices.Insert(config.NextProtos, 0, "h2")
}

// tlsPolicy is what clients may use. Its zero value admits nobody.
type tlsPolicy struct {
	min, max uint16
	ciphers  []uint16
}

// tlsPolicy lays the explicit settings over a server's offer, which is nil unless
// the server is followed.
func (c *Config) tlsPolicy(offer *health.Offer) tlsPolicy {
	policy := tlsPolicy{tls.VersionTLS12, tls.VersionTLS13, aeadCiphers}
	switch {
	case offer == nil, !offer.TLS() && c.AcceptTLS:
	case !offer.TLS():
		return tlsPolicy{}
	case len(offer.Ciphers) == 0:
		policy.min = tls.VersionTLS13
	case offer.TLS13:
		policy.ciphers = offer.Ciphers
	default:
		policy.ciphers, policy.max = offer.Ciphers, tls.VersionTLS12
	}
	policy.min = cmp.Or(c.TLSMinVersion, policy.min)
	policy.max = max(policy.max, policy.min)
	if c.TLSCiphers != nil {
		policy.ciphers = c.TLSCiphers
	}
	return policy
}

func (p tlsPolicy) admits(version, cipher uint16) bool {
	return p.min <= version && version <= p.max && (version == tls.VersionTLS13 || slices.Contains(p.ciphers, cipher))
}

// currentTLSPolicy is for one handshake.
func (p *Proxy) currentTLSPolicy(ctx context.Context) (tlsPolicy, error) {
	if !p.config.FollowBackend {
		return p.config.tlsPolicy(nil), nil
	}
	ctx, cancel := context.WithTimeout(ctx, p.config.HeaderTimeout)
	defer cancel()
	offer, err := p.backends[0].health.Offer(ctx)
	switch {
	case err != nil && p.backends[0].health.HasBeenUp():
		return tlsPolicy{}, err
	case err != nil: // enough to be told why nothing is served
		return p.config.tlsPolicy(&health.Offer{TLS13: true}), nil
	case !offer.TLS() && !p.config.AcceptTLS:
		return tlsPolicy{}, errors.New("the client began TLS, which the backend does not take")
	}
	return p.config.tlsPolicy(offer), nil
}
