package load

import (
	"cmp"
	"net"
	"net/netip"
	"net/rpc"
	"net/rpc/jsonrpc"
	"time"
)

// headStart lets the measured load begin before a burst does.
const headStart = 50 * time.Millisecond

// Order is a second load. It comes from a process of its own, so that its work
// does not count in the first one's latencies.
type Order struct {
	Plan     Plan
	Target   Target
	Duration time.Duration
}

// Beside has the neighbour at address apply the load while measure runs.
func (o Order) Beside(address netip.AddrPort, measure func()) (tally Tally, err error) {
	client, err := jsonrpc.Dial("tcp", address.String())
	if err != nil {
		return tally, err
	}
	defer func() { _ = client.Close() }()
	if err := client.Call("neighbour.Open", o, new(bool)); err != nil {
		return tally, err
	}
	run := client.Go("neighbour.Run", o, &tally, nil)
	measure()
	err = (<-run.Done).Error
	return tally, err
}

// ServeNeighbour takes orders for ever.
func ServeNeighbour(address netip.AddrPort) error {
	listener, err := net.Listen("tcp", address.String())
	for err = cmp.Or(err, rpc.RegisterName("neighbour", new(neighbour))); err == nil; {
		var conn net.Conn
		if conn, err = listener.Accept(); err == nil {
			jsonrpc.ServeConn(conn)
		}
	}
	return err
}

// neighbour keeps its watches open from order to order.
type neighbour struct{ generator *Generator }

func (n *neighbour) Open(o Order, _ *bool) (err error) {
	if o.Plan.Watches == 0 || n.generator == nil {
		n.generator, err = Open(o.Plan, o.Target)
	}
	return err
}

func (n *neighbour) Run(o Order, tally *Tally) (err error) {
	if o.Plan.Watches == 0 {
		defer n.generator.Close()
	}
	if !o.Plan.Transfers() {
		time.Sleep(headStart)
		o.Duration = 0 // a burst takes as long as it takes
	}
	*tally, err = n.generator.Run(o.Duration)
	n.generator.tally = newTally()
	return err
}
