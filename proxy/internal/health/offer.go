package health

import (
	"cmp"
	"context"
	"crypto/tls"
	"slices"
	"strings"
)

// Offer is what one run of a server takes of TLS.
type Offer struct {
	TLS13 bool
	// Ciphers are those of TLS 1.2, each for both kinds of key.
	Ciphers []uint16

	witness *witness // nil if the server keeps no connection
}

func (o *Offer) TLS() bool { return o.TLS13 || len(o.Ciphers) > 0 }

func (o *Offer) String() string {
	var names []string
	if o.TLS13 {
		names = append(names, "1.3")
	}
	for _, id := range slices.Sorted(slices.Values(o.Ciphers)) {
		names = append(names, "1.2 with "+tls.CipherSuiteName(id))
	}
	return cmp.Or(strings.Join(names, ", "), "none")
}

// holds reports whether the server is still the one that made the offer.
func (o *Offer) holds() bool { return o != nil && (o.witness == nil || o.witness.standsNow()) }

// learn examines the server and, if it is followed, finds its offer.
func (e *examiner) learn(ctx context.Context) (*witness, *Offer, *Failure) {
	e.address.TLS = e.address.TLS || e.address.AnyScheme && !e.deaf
	w, failure := e.examine(ctx)
	if failure == wantsTLS && e.address.AnyScheme {
		w.close()
		e.deaf = false
		return e.learn(ctx)
	}
	if failure == lacksTLS && e.address.AnyScheme {
		e.address.TLS, failure = false, nil
	}
	switch {
	case failure != nil, e.ciphers == nil:
		return w, nil, failure
	case !e.address.TLS && w.stands():
		return w, &Offer{witness: w}, nil
	case !e.address.TLS:
		return w, &Offer{}, nil
	case e.askedForCertificate && e.tls().GetClientCertificate == nil && len(e.tls().Certificates) == 0:
		return w, nil, wantsCertificate
	}
	// The witness is older than every answer below, so it vouches for them all.
	var err error
	if !w.stands() {
		w.close()
		if w, err = e.touch(ctx); err != nil {
			return nil, nil, unreachable(err)
		}
	}
	offer := &Offer{TLS13: w.state().Version == tls.VersionTLS13, witness: w}
	if offer.Ciphers, err = e.listCiphers(ctx); err != nil {
		return w, nil, unreachable(err)
	}
	if !offer.TLS() {
		return w, nil, weakCiphers
	}
	return w, offer, nil
}

// listCiphers offers all that we might take, removes the one chosen, and repeats.
func (e *examiner) listCiphers(ctx context.Context) (taken []uint16, err error) {
	config := e.tls()
	config.MinVersion, config.MaxVersion, config.CipherSuites = tls.VersionTLS12, tls.VersionTLS12, slices.Clone(e.ciphers)
	for len(config.CipherSuites) > 0 {
		w, err := e.handshake(ctx, config)
		if isDialError(err) || isTimeout(err) {
			return nil, err
		} else if err != nil {
			break
		}
		chosen := keyless(w.state().CipherSuite)
		e.settle(ctx, w)
		w.close()
		config.CipherSuites = slices.DeleteFunc(config.CipherSuites, func(id uint16) bool {
			if keyless(id) == chosen {
				taken = append(taken, id)
			}
			return keyless(id) == chosen
		})
	}
	return taken, nil
}

// keyless names a suite without its kind of key, in which we may differ from the server.
func keyless(id uint16) string {
	return strings.Replace(tls.CipherSuiteName(id), "_ECDSA_", "_RSA_", 1)
}
