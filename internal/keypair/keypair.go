// Package keypair keeps a TLS certificate in step with its files.
package keypair

import (
	"cmp"
	"context"
	"crypto/tls"
	"os"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
)

// pollPeriod is short beside the minute that the kubelet takes to update a Secret.
// Reading the files is the one way to see a change however it was made: the
// kubelet swaps a symbolic link two levels up, which file watchers miss.
const pollPeriod = time.Second

// Pair is a certificate and its key.
type Pair struct {
	certFile, keyFile string
	current           atomic.Pointer[tls.Certificate]
	lastRead          string
}

// Load reads a pair.
func Load(certFile, keyFile string) (*Pair, error) {
	p := &Pair{certFile: certFile, keyFile: keyFile}
	_, err := p.reload()
	return p, err
}

// GetCertificate is for tls.Config.
func (p *Pair) GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	return p.current.Load(), nil
}

// Watch reloads the pair when its files change, until ctx ends. A broken pair
// leaves the old one in use, and is logged once.
func (p *Pair) Watch(ctx context.Context, log *zap.Logger) {
	for tick := time.Tick(pollPeriod); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		switch changed, err := p.reload(); {
		case !changed:
		case err != nil:
			log.Error("the new certificate is broken; keeping the old one", zap.String("file", p.certFile), zap.Error(err))
		default:
			log.Info("reloaded the certificate", zap.String("file", p.certFile), zap.Time("expires", p.current.Load().Leaf.NotAfter))
		}
	}
}

func (p *Pair) reload() (changed bool, err error) {
	certPEM, certErr := os.ReadFile(p.certFile)
	keyPEM, keyErr := os.ReadFile(p.keyFile)
	read := string(certPEM) + "\x00" + string(keyPEM)
	if read == p.lastRead {
		return false, nil
	}
	p.lastRead = read
	if err := cmp.Or(certErr, keyErr); err != nil {
		return true, err
	}
	certificate, err := tls.X509KeyPair(certPEM, keyPEM)
	if err == nil {
		p.current.Store(&certificate)
	}
	return true, err
}
