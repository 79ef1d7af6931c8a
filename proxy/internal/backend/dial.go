package backend

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"github.com/splitproxy/splitproxy/internal/address"
	"github.com/splitproxy/splitproxy/proxy/internal/poll"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
)

// Stranger is the source that stands for any address of the pod's but loopback.
var Stranger = netip.IPv4Unspecified()

var errNoSource = errors.New("the pod has no address but loopback, and a client from elsewhere must not come from there")

// Source returns where a connection for a client must come from. Servers keep some
// things for loopback, or for 127.0.0.1 alone, and the sidecar must not lend either.
// If a PROXY header has named the peer, it and the socket's must both be on loopback.
func Source(peer netip.Addr, client poll.Conn) netip.Addr {
	switch remote := client.Remote().Addr(); {
	case !peer.IsValid():
		return netip.Addr{}
	case !peer.IsLoopback(), remote.IsValid() && !remote.IsLoopback():
	case peer == netip.IPv6Loopback(), peer == loopback4:
		return netip.Addr{}
	default: // such as Istio's 127.0.0.6
		return peer
	}
	if dialled := client.Local().Addr(); dialled.IsGlobalUnicast() {
		return dialled
	}
	return Stranger
}

var loopback4 = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// Dial connects from the route's source if the server is on loopback, and otherwise from
// wherever the system chooses.
func Dial(ctx context.Context, network, at string, route Route) (net.Conn, error) {
	source := route.Source
	host, port, _ := net.SplitHostPort(at)
	var targets []netip.Addr
	if source.IsValid() && network == "tcp" {
		var err error
		if targets, err = net.DefaultResolver.LookupNetIP(ctx, "ip", host); err != nil {
			return nil, err
		}
	}
	if !slices.ContainsFunc(targets, func(ip netip.Addr) bool { return ip.IsLoopback() || ip.Unmap().IsUnspecified() }) {
		return address.Dial(&net.Dialer{Control: route.prepare}, ctx, network, at)
	}
	var failures error
	for _, target := range targets {
		if from := sourceOfFamily(source, target.Unmap().Is4()); from.IsValid() {
			conn, err := route.dialFrom(ctx, from, target, port)
			if err == nil {
				return conn, nil
			}
			failures = errors.Join(failures, err)
		}
	}
	if failures != nil {
		return nil, failures
	}
	// A pod with one family, and a backend that is written in the other.
	for _, target := range []netip.Addr{netip.IPv6Loopback(), loopback4} {
		if from := sourceOfFamily(source, target.Is4()); from.IsValid() {
			conn, err := route.dialFrom(ctx, from, target, port)
			if err != nil { // not wrapped: it says nothing of the address that was set
				return nil, fmt.Errorf("the pod has no address in the family of %s, so the server must listen on %s: %s", host, target, err.Error())
			}
			return conn, nil
		}
	}
	return nil, errNoSource
}

// Knock finds out whether anything listens at an address. Over TCP on Linux, the server never learns of it.
func Knock(ctx context.Context, network, at string) error {
	stopShort := func(_, _ string, raw syscall.RawConn) error { return raw.Control(socket.StopShort) }
	conn, err := address.Dial(&net.Dialer{Control: stopShort, KeepAlive: -1}, ctx, network, at)
	if err != nil {
		return err
	}
	return conn.Close()
}

func (r Route) prepare(network, _ string, raw syscall.RawConn) error {
	if network == "unix" {
		return nil
	}
	return raw.Control(func(fd uintptr) { socket.PrepareDial(fd, r.LargeSegments) })
}

func (r Route) dialFrom(ctx context.Context, from, to netip.Addr, port string) (net.Conn, error) {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: from.AsSlice()}, Control: r.prepare}
	return address.Dial(&dialer, ctx, "tcp", net.JoinHostPort(to.Unmap().String(), port))
}

// sourceOfFamily returns source, or else another address of the pod's, if it has one.
func sourceOfFamily(source netip.Addr, is4 bool) netip.Addr {
	if source != Stranger && source.Is4() == is4 {
		return source
	}
	if source.IsLoopback() {
		return netip.IPv6Loopback()
	}
	own, _ := net.InterfaceAddrs()
	for _, a := range own {
		if prefix, _ := netip.ParsePrefix(a.String()); prefix.Addr().IsGlobalUnicast() && prefix.Addr().Is4() == is4 {
			return prefix.Addr()
		}
	}
	return netip.Addr{}
}
