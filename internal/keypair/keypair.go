// Package keypair keeps certificates, keys and roots in step with their files.
package keypair

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"path/filepath"

	"go.uber.org/zap"
)

// Pair is a certificate chain and its key.
type Pair = Files[tls.Certificate]

// Roots is a bundle of certificate authorities.
type Roots = Files[x509.CertPool]

// Load reads a pair.
func Load(certFile, keyFile string) (*Pair, error) {
	pair := newPair(certFile, keyFile)
	_, err := pair.reload()
	return pair, err
}

// InDir follows tls.crt and tls.key in a directory, where they may come and go
// as those of an optional Secret do. The pair can be watched despite an error.
func InDir(dir string) (*Pair, error) {
	pair := newPair(filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key"))
	pair.optional = true
	_, err := pair.reload()
	return pair, err
}

func newPair(certFile, keyFile string) *Pair {
	return &Pair{
		what:  "certificate",
		paths: []string{certFile, keyFile},
		parse: func(contents [][]byte) (*tls.Certificate, error) {
			certificate, err := tls.X509KeyPair(contents[0], contents[1])
			if err != nil && bytes.Contains(contents[1], []byte("ENCRYPTED")) {
				err = errors.New(keyFile + " is encrypted; remove its passphrase with openssl pkey")
			}
			return &certificate, err
		},
		describe: func(c *tls.Certificate) zap.Field { return zap.Time("expires", c.Leaf.NotAfter) },
	}
}

// LoadRoots reads a bundle.
func LoadRoots(file string) (*Roots, error) {
	roots := &Roots{
		what:  "CA file",
		paths: []string{file},
		parse: func(contents [][]byte) (*x509.CertPool, error) {
			pool := x509.NewCertPool()
			if !pool.AppendCertsFromPEM(contents[0]) {
				return nil, errors.New(file + " holds none")
			}
			return pool, nil
		},
		describe: func(*x509.CertPool) zap.Field { return zap.Skip() },
	}
	_, err := roots.reload()
	return roots, err
}
