package service

import "crypto/tls"

// TLS returns the settings of the generator and the backends, which offer the
// given protocols. They hold every subject to the same version and key exchange,
// and fill their records as nginx does.
func TLS(protocols ...string) *tls.Config {
	return &tls.Config{
		NextProtos:                  protocols,
		MinVersion:                  tls.VersionTLS13,
		CurvePreferences:            []tls.CurveID{tls.X25519},
		DynamicRecordSizingDisabled: true,
		InsecureSkipVerify:          true, // the run makes its own certificate
	}
}

// OpenSSL is a configuration that holds a program built on OpenSSL to the same
// key exchange. A system may prefer one that costs far more.
const OpenSSL = "openssl_conf = init\n[init]\nssl_conf = ssl\n[ssl]\nsystem_default = tls\n[tls]\nGroups = X25519\n"
