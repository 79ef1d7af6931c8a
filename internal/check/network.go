package check

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/splitproxy/splitproxy/internal/keypair"
)

var resolveEntry = regexp.MustCompile(`^\+?(\[[^]]+\]|[^:\s]+):(\d+):(.+)$`)

// resolver holds the values of --resolve, by host:port. The host may be "*".
type resolver map[string][]netip.Addr

func (r resolver) add(entry string) error {
	parts := resolveEntry.FindStringSubmatch(strings.TrimSpace(entry))
	if parts == nil {
		return errors.New("it must look like host:port:address")
	}
	port, err := strconv.ParseUint(parts[2], 10, 16)
	if err != nil || port == 0 {
		return errors.New("the port must be from 1 to 65535")
	}
	var addresses []netip.Addr
	for text := range strings.SplitSeq(parts[3], ",") {
		address, err := netip.ParseAddr(strings.Trim(text, "[] "))
		if err != nil {
			return fmt.Errorf("%q is not an IP address", text)
		}
		addresses = append(addresses, address)
	}
	r[net.JoinHostPort(strings.ToLower(strings.Trim(parts[1], "[]")), strconv.FormatUint(port, 10))] = addresses
	return nil
}

func (r resolver) lookup(host, port string) []netip.Addr {
	if addresses, ok := r[net.JoinHostPort(strings.ToLower(host), port)]; ok {
		return addresses
	}
	return r["*:"+port]
}

// misses reports whether --resolve was given and yet leaves target to DNS.
func (r resolver) misses(target *url.URL) bool {
	port := cmp.Or(target.Port(), map[string]string{"http": "80", "https": "443"}[target.Scheme])
	return len(r) > 0 && r.lookup(target.Hostname(), port) == nil
}

func (r resolver) dial(ctx context.Context, network, hostPort string) (conn net.Conn, err error) {
	var dialer net.Dialer
	host, port, _ := net.SplitHostPort(hostPort)
	addresses := r.lookup(host, port)
	if addresses == nil {
		return dialer.DialContext(ctx, network, hostPort)
	}
	for _, address := range addresses {
		if conn, err = dialer.DialContext(ctx, network, net.JoinHostPort(address.String(), port)); err == nil {
			break
		}
	}
	return conn, err
}

// loadRoots returns nil, which means the system's roots, if there is no file.
func loadRoots(file string) (*x509.CertPool, error) {
	if file == "" {
		return nil, nil
	}
	roots, err := keypair.LoadRoots(file)
	if err != nil {
		return nil, fmt.Errorf("--cacert must be a file of PEM certificates: %w", err)
	}
	return roots.Current(), nil
}

// loadIdentity returns an empty certificate, which TLS sends as none, if there is no file.
func loadIdentity(certFile, keyFile string) (*tls.Certificate, error) {
	if certFile == "" {
		if keyFile != "" {
			return nil, errors.New("--key needs --cert")
		}
		return &tls.Certificate{}, nil
	}
	identity, err := keypair.Load(certFile, cmp.Or(keyFile, certFile))
	if err != nil {
		return nil, fmt.Errorf("--cert and --key must be a PEM certificate and its unencrypted key: %w", err)
	}
	return identity.Current(), nil
}
