package deploy

import (
	"slices"
	"testing"
	"time"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

const (
	mainPort  = 7080
	webPort   = 7081
	adminPort = 7090
)

// The fields of Kubernetes objects that the tests read. Importing k8s.io/api
// for them would multiply the time to compile.

type metadata struct {
	Name        string
	Labels      map[string]string
	Annotations map[string]string
}

type workload struct {
	Metadata metadata
	Spec     struct{ Template pod }
}

type pod struct {
	Metadata metadata
	Spec     struct {
		InitContainers, Containers    []container
		TerminationGracePeriodSeconds int
		Volumes                       []struct {
			Name   string
			Secret struct{ SecretName string }
		}
	}
}

type container struct {
	Name, Image, RestartPolicy                  string
	Env                                         []envVar
	Ports                                       []containerPort
	StartupProbe, LivenessProbe, ReadinessProbe probe
	Resources                                   struct{ Requests, Limits map[string]string }
	VolumeMounts                                []struct{ Name, MountPath string }
	Lifecycle                                   struct {
		PreStop struct {
			Sleep *struct{ Seconds int }
			Exec  *struct{ Command []string }
		}
	}
}

type envVar struct {
	Name, Value string
	ValueFrom   struct{ FieldRef struct{ FieldPath string } }
}

type containerPort struct {
	Name          string
	ContainerPort int
}

type probe struct {
	HTTPGet struct {
		Path string
		Port int
	}
}

type service struct {
	Metadata metadata
	Spec     struct {
		Selector map[string]string
		Ports    []servicePort
	}
}

type servicePort struct {
	Name, AppProtocol string
	Port              int
	// A name here fails to decode, as it should: names reach a native sidecar
	// only from Kubernetes 1.33.
	TargetPort int
}

type configMap struct{ Data map[string]string }

func (p pod) all() []container {
	return slices.Concat(p.Spec.InitContainers, p.Spec.Containers)
}

func (p pod) container(t *testing.T, name string) container {
	t.Helper()
	for _, c := range p.all() {
		if c.Name == name {
			return c
		}
	}
	t.Fatalf("no container %s among %v", name, names(p.all()))
	return container{}
}

func (p pod) sidecar(t *testing.T) container {
	t.Helper()
	return p.container(t, "splitproxy")
}

// setting returns a variable of the sidecar as the kubelet would resolve it.
func (p pod) setting(t *testing.T, name string) string {
	t.Helper()
	for _, e := range p.sidecar(t).Env {
		if e.Name != name {
			continue
		}
		for key, value := range p.Metadata.Annotations {
			if e.ValueFrom.FieldRef.FieldPath == "metadata.annotations['"+key+"']" {
				return value
			}
		}
		return e.Value
	}
	return ""
}

// listener returns the container that declares a port.
func (p pod) listener(t *testing.T, port int) container {
	t.Helper()
	for _, c := range p.all() {
		if slices.ContainsFunc(c.Ports, func(p containerPort) bool { return p.ContainerPort == port }) {
			return c
		}
	}
	t.Fatalf("no container listens on %d", port)
	return container{}
}

func (p pod) matches(selector map[string]string) bool {
	for key, value := range selector {
		if p.Metadata.Labels[key] != value {
			return false
		}
	}
	return len(selector) > 0
}

func (c container) preStopDelay(t *testing.T) time.Duration {
	t.Helper()
	switch hook := c.Lifecycle.PreStop; {
	case hook.Sleep != nil && hook.Exec == nil:
		return time.Duration(hook.Sleep.Seconds) * time.Second
	case hook.Sleep == nil && hook.Exec != nil && hook.Exec.Command[0] == "sleep":
		return duration(t, hook.Exec.Command[1]+"s")
	}
	t.Fatalf("%s needs exactly one preStop that sleeps: %+v", c.Name, c.Lifecycle)
	return 0
}

func names(containers []container) []string {
	var names []string
	for _, c := range containers {
		names = append(names, c.Name)
	}
	return names
}

func duration(t *testing.T, text string) time.Duration {
	t.Helper()
	d, err := time.ParseDuration(text)
	testkit.Check(t, err)
	return d
}
