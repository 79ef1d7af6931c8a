package check

import "strings"

// diagnosis is a verdict, whose name scripts may rely on, and its explanation.
type diagnosis struct {
	Verdict string `json:"verdict"`
	Cause   string `json:"cause,omitempty"`
	Cure    string `json:"cure,omitempty"`
}

const (
	inconclusive = "inconclusive"

	sharesAPool  = "keeps web and gRPC connections to the server in one pool, and hands them to the wrong protocol. To confirm it, look in "
	confirmation = `error log for "no connection data found for keepalive http2 connection".`
	sidecarCure  = "Run splitproxy beside the server. For Argo CD, the in-place install (the kustomize component argocd-in-place) " +
		"needs no change to a Service or an Ingress. Otherwise send gRPC to its main port (7080), and web there too or to its web port (7081). " +
		"If it already runs, make sure that gRPC goes to neither the web port nor the server itself."
)

var (
	healthy  = diagnosis{Verdict: "healthy"}
	crossing = diagnosis{
		"crossing",
		"The ingress " + sharesAPool + "nginx's " + confirmation,
		sidecarCure + " With an nginx.conf of your own you need no sidecar: give each protocol its own upstream block, " +
			`or from nginx 1.29.7 write "keepalive N local". ingress-nginx has no such setting: upstream-keepalive-connections "0" breaks gRPC. ` +
			"Kong's is upstream_keepalive_pool_size=0.",
	}
	kongCrossing = diagnosis{
		"crossing",
		"Kong " + sharesAPool + "its " + confirmation +
			` Clients report "502 (Bad Gateway); malformed header: missing HTTP content-type".`,
		sidecarCure + " Or cure it in Kong: set upstream_keepalive_pool_size=0 (KONG_UPSTREAM_KEEPALIVE_POOL_SIZE), " +
			"which ends keep-alive to every service, or have it speak TLS to the pod.",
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
	kongFailsEveryCall = diagnosis{
		grpcNotRouted.Verdict,
		"Kong has a route for gRPC, but every call got a 502. Either its Service leads to the wrong port or protocol, " +
			"or a pool that crosses protocols is so busy that every call drew a web connection. For the second, look in its " + confirmation,
		"Without that line, check the gRPC Service's port and konghq.com/protocol. With it: " + kongCrossing.Cure,
	}
	serverDown = diagnosis{
		"server-down",
		"The ingress answers, but what is behind it does not, for one protocol or both.",
		"Check that the pod is ready and that the Service targets the right port. With splitproxy, /readyz on its admin port or its log says why not.",
	}
	refusedBySidecar = diagnosis{
		"refused",
		"splitproxy turns requests away before they reach the server.",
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
		"Use a host name that the certificate has, trust its issuer with --cacert, or pass --insecure.",
	}
	noIdentity = diagnosis{
		inconclusive,
		"The ingress wants a client certificate, and got none that it accepts, so requests never reached the server.",
		"Pass one that it trusts, with --cert and --key.",
	}
	unstable = diagnosis{
		"unstable",
		"Some requests fail, but not as crossed ones do. A pod may be restarting or overloaded.",
		"Read the ingress's error log for these requests, and run the check again.",
	}
)

func diagnose(web, grpc *tally, throughKong bool) diagnosis {
	doubt := doubts(web, grpc)
	switch {
	case web.Failed+grpc.Failed == 0 && doubt == "":
		return healthy
	// Whatever stops the web requests is likely to be what answers the calls.
	case web.Failed+grpc.Failed == 0, web.doubt() != "" && grpc.all(notGRPCReply):
		return inDoubt(doubt)
	case web.count(untrusted)+grpc.count(untrusted) > 0:
		return badCertificate
	case web.count(unidentified)+grpc.count(unidentified) > 0:
		return noIdentity
	case web.all(unreachable, broken, timedOut), grpc.all(unreachable):
		return noIngress
	case grpc.all(broken):
		return noHTTP2
	case web.count(refused)+grpc.count(refused) > 0:
		return refusedBySidecar
	case web.Failed == web.Sent, grpc.all(unavailable, timedOut):
		return serverDown
	// The server is up, so a 502 for only some calls, or beside web requests
	// that fail only sometimes, depends on which connection was drawn.
	case grpc.count(badGateway) > 0 && (grpc.Failed < grpc.Sent || web.Failed > 0):
		if throughKong {
			return kongCrossing
		}
		return crossing
	case throughKong && grpc.all(badGateway):
		return kongFailsEveryCall
	case grpc.Failed == grpc.Sent:
		return grpcNotRouted
	default:
		return unstable
	}
}

// doubts says which protocols may not have reached the server, and why.
func doubts(web, grpc *tally) string {
	var sentences []string
	if got := web.doubt(); got != "" {
		sentences = append(sentences, "Web requests may never have reached the server: they got "+got+".")
	}
	if got := grpc.doubt(); got != "" {
		sentences = append(sentences, "gRPC calls may never have reached the server: they got "+got+".")
	}
	return strings.Join(sentences, " ")
}

func inDoubt(doubt string) diagnosis {
	return diagnosis{
		inconclusive,
		doubt + " A crossing shows only when both protocols pass through the ingress's pool.",
		"Behind a sign-in, pass a session cookie or a token with -H, or with -H @file. Otherwise choose a WEB_URL that the server itself " +
			"answers with 200 and no web page, such as /healthz for Argo CD or /api/v2/ping/ for AWX, and a --method that needs no token. " +
			"--resolve leads past a CDN, straight to the ingress.",
	}
}
