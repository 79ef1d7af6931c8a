package deploy

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// This file reads each ingress's objects as its controller would.

type protocol string

const (
	http1 protocol = "HTTP/1.1"
	h2c   protocol = "h2c"
	h2TLS protocol = "HTTP/2 over TLS"

	unlimited = time.Duration(1<<63 - 1)
)

// route is one way from an ingress to a pod.
type route struct {
	owner    metadata
	host     string
	port     servicePort
	protocol protocol
	// onlyGRPC says that the route has a condition on the content type.
	onlyGRPC bool
	timeout  time.Duration
}

func routes(t *testing.T, m manifests) []route {
	t.Helper()
	var all []route
	for _, read := range []func(*testing.T, manifests) []route{ingressRoutes, traefikRoutes, gatewayRoutes, openShiftRoutes} {
		all = append(all, read(t, m)...)
	}
	return all
}

// resolve finds a Service's port by name or number, and the pod behind it.
func resolve(t *testing.T, m manifests, name, port string) (service, servicePort) {
	t.Helper()
	s := objects[service](t, m, "Service")[name]
	for _, p := range s.Spec.Ports {
		if p.Name != port && strconv.Itoa(p.Port) != port {
			continue
		}
		for _, candidate := range m.injected(t) {
			if candidate.matches(s.Spec.Selector) {
				return s, p
			}
		}
		t.Fatalf("Service %s selects no pod with a sidecar", name)
	}
	t.Fatalf("no Service %s with a port %s", name, port)
	return service{}, servicePort{}
}

func ingressRoutes(t *testing.T, m manifests) []route {
	type ingress struct {
		Metadata metadata
		Spec     struct {
			IngressClassName string
			Rules            []struct {
				Host string
				HTTP struct {
					Paths []struct {
						Backend struct {
							Service struct {
								Name string
								Port struct{ Name string }
							}
						}
					}
				}
			}
		}
	}
	var found []route
	for _, in := range objects[ingress](t, m, "Ingress") {
		for _, rule := range in.Spec.Rules {
			for _, path := range rule.HTTP.Paths {
				s, port := resolve(t, m, path.Backend.Service.Name, path.Backend.Service.Port.Name)
				r := route{owner: in.Metadata, host: rule.Host, port: port, protocol: http1}
				switch class := in.Spec.IngressClassName + in.Metadata.Annotations["kubernetes.io/ingress.class"]; class {
				case "nginx":
					r.asNginx(t)
				case "kong":
					r.asKong(t, s)
				case "alb":
					r.asALB(t, s)
				case "gce":
					r.asGKE(t, m, s)
				default:
					t.Fatalf("unknown ingress class %q", class)
				}
				found = append(found, r)
			}
		}
	}
	return found
}

func (r *route) asNginx(t *testing.T) {
	setting := func(name string) string { return r.owner.Annotations["nginx.ingress.kubernetes.io/"+name] }
	r.protocol = map[string]protocol{"HTTP": http1, "GRPC": h2c, "GRPCS": h2TLS}[setting("backend-protocol")]
	r.timeout = min(duration(t, setting("proxy-read-timeout")+"s"), duration(t, setting("proxy-send-timeout")+"s"))
	equal(t, "body size limit", setting("proxy-body-size"), "0")
}

func (r *route) asKong(t *testing.T, s service) {
	setting := func(name string) string { return s.Metadata.Annotations["konghq.com/"+name] }
	if setting("protocol") == "grpc" {
		r.protocol = h2c
		equal(t, "route protocols", r.owner.Annotations["konghq.com/protocols"], "grpcs")
	} else {
		equal(t, "response buffering", r.owner.Annotations["konghq.com/response-buffering"], "false")
	}
	if pattern, ok := strings.CutPrefix(r.owner.Annotations["konghq.com/headers.content-type"], "~*"); ok {
		r.matchContentType(t, pattern)
	}
	r.timeout = min(duration(t, setting("read-timeout")+"ms"), duration(t, setting("write-timeout")+"ms"))
}

func (r *route) asALB(t *testing.T, s service) {
	const prefix = "alb.ingress.kubernetes.io/"
	equal(t, "target type", r.owner.Annotations[prefix+"target-type"], "ip")
	if s.Metadata.Annotations[prefix+"backend-protocol-version"] == "GRPC" {
		r.protocol = h2c
		equal(t, "healthy gRPC status", s.Metadata.Annotations[prefix+"success-codes"], "12")
	} else {
		equal(t, "health check", r.owner.Annotations[prefix+"healthcheck-path"], "/healthz")
	}
	if text, ok := r.owner.Annotations[prefix+"conditions."+s.Metadata.Name]; ok {
		var conditions []struct{ HTTPHeaderConfig struct{ Values []string } }
		testkit.Check(t, json.Unmarshal([]byte(text), &conditions))
		r.matchContentType(t, anyOf(conditions[0].HTTPHeaderConfig.Values))
	}
	seconds := strings.TrimPrefix(r.owner.Annotations[prefix+"load-balancer-attributes"], "idle_timeout.timeout_seconds=")
	r.timeout = duration(t, seconds+"s")
}

func (r *route) asGKE(t *testing.T, m manifests, s service) {
	type backendConfig struct {
		Spec struct {
			TimeoutSec  int
			HealthCheck struct {
				Type string
				Port int
			}
		}
	}
	var protocols, configs map[string]string
	if text, ok := s.Metadata.Annotations["cloud.google.com/app-protocols"]; ok {
		testkit.Check(t, json.Unmarshal([]byte(text), &protocols))
	}
	if protocols[r.port.Name] == "HTTP2" {
		r.protocol = h2TLS
	}
	testkit.Check(t, json.Unmarshal([]byte(s.Metadata.Annotations["cloud.google.com/backend-config"]), &configs))
	config := objects[backendConfig](t, m, "BackendConfig")[configs["default"]].Spec
	r.timeout = time.Duration(config.TimeoutSec) * time.Second
	equal(t, "health check port", config.HealthCheck.Port, r.port.TargetPort)
	equal(t, "health check type", config.HealthCheck.Type, "HTTP")
	for _, p := range m.injected(t) {
		equal(t, "trusted proxies", p.setting(t, "SPLITPROXY_TRUSTED_PROXIES"), "35.191.0.0/16,130.211.0.0/22")
	}
}

func traefikRoutes(t *testing.T, m manifests) []route {
	type ingressRoute struct {
		Metadata metadata
		Spec     struct {
			Routes []struct {
				Match    string
				Services []struct{ Name, Port, Scheme string }
			}
		}
	}
	var found []route
	for _, in := range objects[ingressRoute](t, m, "IngressRoute") {
		for _, rule := range in.Spec.Routes {
			to := rule.Services[0]
			quoted := strings.Split(rule.Match, "`")
			// Traefik sets no limit on a response.
			r := route{owner: in.Metadata, host: quoted[1], timeout: unlimited}
			r.protocol = map[string]protocol{"http": http1, "h2c": h2c}[to.Scheme]
			_, r.port = resolve(t, m, to.Name, to.Port)
			if strings.Contains(rule.Match, "HeaderRegexp(`Content-Type`") {
				r.matchContentType(t, quoted[5])
			}
			found = append(found, r)
		}
	}
	return found
}

func gatewayRoutes(t *testing.T, m manifests) []route {
	type httpRoute struct {
		Metadata metadata
		Spec     struct {
			Hostnames []string
			Rules     []struct {
				Matches     []struct{ Headers []struct{ Value string } }
				Timeouts    struct{ Request string }
				BackendRefs []struct {
					Name string
					Port int
				}
			}
		}
	}
	var found []route
	for _, in := range objects[httpRoute](t, m, "HTTPRoute") {
		for _, rule := range in.Spec.Rules {
			r := route{owner: in.Metadata, host: in.Spec.Hostnames[0], timeout: duration(t, rule.Timeouts.Request)}
			if r.timeout == 0 {
				r.timeout = unlimited
			}
			_, r.port = resolve(t, m, rule.BackendRefs[0].Name, strconv.Itoa(rule.BackendRefs[0].Port))
			r.protocol = map[string]protocol{"": http1, "kubernetes.io/h2c": h2c}[r.port.AppProtocol]
			var types []string
			for _, match := range rule.Matches {
				types = append(types, match.Headers[0].Value)
			}
			if len(types) > 0 {
				r.matchContentType(t, anyOf(types))
			}
			found = append(found, r)
		}
	}
	return found
}

func openShiftRoutes(t *testing.T, m manifests) []route {
	type openShiftRoute struct {
		Metadata metadata
		Spec     struct {
			Host string
			To   struct{ Name string }
			Port struct{ TargetPort string }
		}
	}
	var found []route
	for _, in := range objects[openShiftRoute](t, m, "Route") {
		r := route{owner: in.Metadata, host: in.Spec.Host}
		r.timeout = duration(t, in.Metadata.Annotations["haproxy.router.openshift.io/timeout"])
		_, r.port = resolve(t, m, in.Spec.To.Name, in.Spec.Port.TargetPort)
		r.protocol = map[string]protocol{"": http1, "h2c": h2c}[r.port.AppProtocol]
		found = append(found, r)
	}
	return found
}
