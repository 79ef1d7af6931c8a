package load

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"
)

// NeighbourCommand is the argument on which this program must call ServeNeighbour.
const NeighbourCommand = "neighbour"

// headStart lets the measured load begin before a burst does.
const headStart = 50 * time.Millisecond

// Neighbour is a second generator. It has a process of its own, so that its work
// does not count in the first one's latencies.
type Neighbour struct {
	command *exec.Cmd
	orders  *json.Encoder
	tallies *json.Decoder
}

type order struct {
	Plan     Plan
	Target   Target
	Duration time.Duration
}

// StartNeighbour starts the process. If crowded, it runs only while its core is idle.
func StartNeighbour(ctx context.Context, crowded bool) (*Neighbour, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	command := exec.CommandContext(ctx, self, NeighbourCommand)
	if crowded {
		command = exec.CommandContext(ctx, "chrt", "--idle", "0", self, NeighbourCommand)
	}
	command.Stderr = os.Stderr
	input, inputErr := command.StdinPipe()
	output, outputErr := command.StdoutPipe()
	if err := cmp.Or(inputErr, outputErr); err != nil {
		return nil, err
	}
	return &Neighbour{command, json.NewEncoder(input), json.NewDecoder(output)}, command.Start()
}

// Beside applies plan while measure runs. Watches stay open from call to call.
func (n *Neighbour) Beside(plan Plan, target Target, duration time.Duration, measure func()) (tally Tally, err error) {
	// The first tally says that everything is open.
	if err = cmp.Or(n.orders.Encode(order{plan, target, duration}), n.tallies.Decode(new(Tally))); err == nil {
		measure()
		err = n.tallies.Decode(&tally)
	}
	if err != nil {
		return tally, fmt.Errorf("the neighbour: %w", err)
	}
	return tally, nil
}

// Stop ends the process, if there is one.
func (n *Neighbour) Stop() {
	if n != nil && n.command.Process != nil {
		_ = n.command.Process.Kill()
		_ = n.command.Wait()
	}
}

// ServeNeighbour is the other end of a Neighbour.
func ServeNeighbour(input io.Reader, output io.Writer) (err error) {
	orders, tallies := json.NewDecoder(input), json.NewEncoder(output)
	for g := (*Generator)(nil); ; {
		var o order
		if err := orders.Decode(&o); err != nil {
			return err
		}
		if g == nil {
			if g, err = Open(o.Plan, o.Target); err != nil {
				return err
			}
		}
		if err := tallies.Encode(g.tally); err != nil {
			return err
		}
		tally, err := o.apply(g)
		if g.tally = newTally(); o.Plan.Watches == 0 {
			g.Close()
			g = nil
		}
		if err := cmp.Or(err, tallies.Encode(tally)); err != nil {
			return err
		}
	}
}

func (o order) apply(g *Generator) (Tally, error) {
	if o.Plan.Transfers() {
		return g.Run(o.Duration)
	}
	if time.Sleep(headStart); o.Plan.Handshakes > 0 {
		return shakeHands(o.Plan.Handshakes, o.Target), nil
	}
	return g.Run(0) // an event takes as long as it takes
}
