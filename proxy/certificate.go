package proxy

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"time"
)

func (p *Proxy) configureTLS() error {
	p.tls = &tls.Config{GetCertificate: p.config.GetCertificate, NextProtos: []string{"h2", "http/1.1"}}
	if p.config.GetCertificate == nil {
		certificate, err := selfSigned()
		if err != nil {
			return fmt.Errorf("make a self-signed certificate: %w", err)
		}
		p.tls.Certificates = []tls.Certificate{certificate}
	}
	p.http1TLS = p.tls.Clone()
	p.http1TLS.NextProtos = []string{"http/1.1"}
	return nil
}

// selfSigned serves load balancers that want TLS to the pod but verify nothing.
// The key is ECDSA because on the main port each web request costs a handshake.
func selfSigned() (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "splitproxy"},
		DNSNames:    []string{"localhost"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().AddDate(10, 0, 0),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, err
}
