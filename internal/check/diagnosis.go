package check

// diagnosis is a verdict, whose name scripts may rely on, and its explanation.
type diagnosis struct {
	Verdict string `json:"verdict"`
	Cause   string `json:"cause,omitempty"`
	Cure    string `json:"cure,omitempty"`
}

var (
	healthy  = diagnosis{Verdict: "healthy"}
	crossing = diagnosis{
		"crossing",
		"The ingress keeps web and gRPC connections to the server in one pool, and hands them to the wrong protocol. " +
			`To confirm it, look in nginx's error log for "no connection data found for keepalive http2 connection".`,
		"Run splitproxy beside the server and send gRPC to its main port (7080). Web traffic may go there too, or to its web port (7081). " +
			"If it already runs, make sure that gRPC goes to neither the web port nor the server's own.",
	}
	noHTTP2 = diagnosis{
		"no-http2",
		"Web requests are answered, but the gRPC address does not speak HTTP/2, which gRPC needs.",
		"Turn on HTTP/2 in the ingress and in any load balancer before it; most offer it only on https. " +
			"If you cannot, use gRPC-Web clients, with SPLITPROXY_GRPC_WEB=true if the server has no gRPC-Web of its own.",
	}
	grpcNotRouted = diagnosis{
		"grpc-not-routed",
		"The ingress speaks HTTP/2 to clients, but no gRPC call came back with a gRPC status. " +
			"It has no route for them, or it speaks HTTP/1.1 to the pod. If all are 502, a busy pool that crosses protocols can look the same.",
		"Give the gRPC host as the second URL, and mark its backend as gRPC or h2c (in ingress-nginx, backend-protocol: GRPC).",
	}
	serverDown = diagnosis{
		"server-down",
		"The ingress answers, but what is behind it does not, for one protocol or both.",
		"Check that the pod is ready and that the Service targets the right port. With splitproxy, /readyz on its admin port or its log says why not.",
	}
	refusedBySidecar = diagnosis{
		"refused",
		"splitproxy turns calls away before they reach the server.",
		"The failures above name the setting or the limit.",
	}
	noIngress = diagnosis{
		"unreachable",
		"Nothing at the address gave an HTTP reply.",
		"Check the URL's scheme, host and port, and the network between here and the ingress. The check uses no HTTP proxy.",
	}
	badCertificate = diagnosis{
		"untrusted-certificate",
		"The ingress's certificate did not verify.",
		"Use a host name that the certificate has, trust its issuer, or pass --insecure.",
	}
	unstable = diagnosis{
		"unstable",
		"Some requests fail, but not as crossed ones do. A pod may be restarting or overloaded.",
		"Read the ingress's error log for these requests, and run the check again.",
	}
)

func diagnose(web, grpc *tally) diagnosis {
	switch {
	case web.Failed+grpc.Failed == 0:
		return healthy
	case web.count(untrusted)+grpc.count(untrusted) > 0:
		return badCertificate
	case web.all(unreachable, broken, timedOut), grpc.all(unreachable):
		return noIngress
	case grpc.all(broken):
		return noHTTP2
	case grpc.count(refused) > 0:
		return refusedBySidecar
	case web.Failed == web.Sent, grpc.all(unavailable, timedOut):
		return serverDown
	// The server is up, so a 502 for only some calls, or beside web requests
	// that fail only sometimes, depends on which connection was drawn.
	case grpc.count(badGateway) > 0 && (grpc.Failed < grpc.Sent || web.Failed > 0):
		return crossing
	case grpc.Failed == grpc.Sent:
		return grpcNotRouted
	default:
		return unstable
	}
}
