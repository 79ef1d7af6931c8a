package proxy

import (
	"cmp"

	"go.uber.org/zap"

	"github.com/splitproxy/splitproxy/internal/defaults"
)

// fitting returns the default limits for the memory, and for the descriptors too.
func (c *Config) fitting() (memory, both defaults.Limits) {
	memory = defaults.ForMemory(cmp.Or(c.MemoryLimit, defaults.ReferenceMemory), c.MessageMode)
	if c.DescriptorLimit == 0 {
		return memory, memory
	}
	return memory, memory.Within(c.DescriptorLimit)
}

// limits lays the explicit limits over the defaults.
func (c *Config) limits() defaults.Limits {
	_, l := c.fitting()
	l.MaxConnections = cmp.Or(c.MaxConnections, l.MaxConnections)
	l.MaxCalls = cmp.Or(c.MaxCalls, l.MaxCalls)
	l.MaxWebRequests = cmp.Or(c.MaxWebRequests, l.MaxWebRequests)
	l.BufferBudget = cmp.Or(c.BufferBudget, l.BufferBudget)
	l.MaxMessageSize = cmp.Or(c.MaxMessageSize, l.MaxMessageSize)
	l.MessageBudget = cmp.Or(c.MessageBudget, max(l.MessageBudget, l.MaxMessageSize))
	return l
}

// lendSpareMemory lets a default buffer budget use what is set aside for
// connections, and calls of message mode, that are not open.
func (p *Proxy) lendSpareMemory() {
	if planned, _ := p.config.fitting(); p.config.BufferBudget == 0 {
		p.budget.Spare = func() int {
			spare := max(planned.MaxConnections-p.front.Len(), 0) * defaults.ConnectionCost
			if p.config.MessageMode {
				open := p.limits.MaxCalls - p.paths.grpc.Slots.Left()
				spare += max(planned.MaxCalls-open, 0) * defaults.MessageCallCost
			}
			return spare * 4 / 5 // the rest is for the garbage of queues that are in the heap
		}
	}
}

func (p *Proxy) warnOfLimits() {
	c, l := &p.config, p.limits
	if need := l.Memory(c.MessageMode); c.MemoryLimit > 0 && need > c.MemoryLimit {
		c.Logger.Warn("the limits do not fit in the memory", zap.Int("need_mib", need>>20), zap.Int("limit_mib", c.MemoryLimit>>20),
			zap.String("cure", "raise the container's memory limit, or unset the SPLITPROXY_MAX_… and …_BUDGET settings"))
	}
	const cure = "raise the limit on open files (ulimit -n)"
	switch memory, both := c.fitting(); {
	case c.DescriptorLimit > 0 && l.Descriptors() > c.DescriptorLimit:
		c.Logger.Warn("the limits do not fit in the descriptors", zap.Int("need", l.Descriptors()), zap.Int("limit", c.DescriptorLimit),
			zap.String("cure", cure+", or unset SPLITPROXY_MAX_CONNECTIONS and SPLITPROXY_MAX_WEB_REQUESTS"))
	case both.MaxConnections < memory.MaxConnections && c.MaxConnections == 0:
		c.Logger.Warn("the limits are lowered to fit in the descriptors", zap.Int("limit", c.DescriptorLimit),
			zap.Int("max_connections", l.MaxConnections), zap.Int("max_web_requests", l.MaxWebRequests), zap.String("cure", cure))
	}
}
