package check

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"net/url"
	"regexp"
	"time"
)

const (
	minRequests = 2 * runLength
	maxRequests = 10_000
)

const usage = `Usage: splitproxy check [flags] WEB_URL [GRPC_URL]

Tells whether an ingress crosses web and gRPC connections. It sends GET requests
to WEB_URL and empty gRPC calls to GRPC_URL (by default, WEB_URL's host), a few
at a time, with no retries and no credentials.

Warning: on an ingress that has the fault, the check can provoke it for other
users while it runs.

The exit code is 0 if every request was answered, 1 on a fault, 2 on bad usage.

Flags:
`

var methodName = regexp.MustCompile(`^/[\w.]+/\w+$`)

type options struct {
	webURL, grpcURL *url.URL
	requests        int
	timeout         time.Duration
	json, insecure  bool
}

// parseOptions prints the usage to help, and returns flag.ErrHelp, on --help.
func parseOptions(args []string, help io.Writer) (options, error) {
	var opts options
	flags := flag.NewFlagSet("check", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.IntVar(&opts.requests, "requests", 200, fmt.Sprintf("send `N` requests in all, from %d to %d", minRequests, maxRequests))
	flags.DurationVar(&opts.timeout, "timeout", 5*time.Second, "time allowed for each request")
	flags.BoolVar(&opts.json, "json", false, "print the result as JSON")
	flags.BoolVar(&opts.insecure, "insecure", false, "do not verify TLS certificates")
	method := flags.String("method", "/grpc.health.v1.Health/Check", "the gRPC `method` to call; the server need not have it")

	urls, err := parseInterspersed(flags, args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		_, _ = io.WriteString(help, usage)
		flags.SetOutput(help)
		flags.PrintDefaults()
		return opts, err
	case err != nil:
		return opts, err
	case len(urls) < 1 || len(urls) > 2:
		return opts, fmt.Errorf("want WEB_URL and at most one GRPC_URL, got %d arguments", len(urls))
	case opts.requests < minRequests || opts.requests > maxRequests:
		return opts, fmt.Errorf("--requests must be from %d to %d", minRequests, maxRequests)
	case opts.timeout <= 0:
		return opts, errors.New("--timeout must be above zero")
	case !methodName.MatchString(*method):
		return opts, fmt.Errorf("--method %q must look like /package.Service/Method", *method)
	}
	if opts.webURL, err = parseURL("WEB_URL", urls[0]); err != nil {
		return opts, err
	}
	grpcURL, err := parseURL("GRPC_URL", urls[len(urls)-1])
	if err != nil {
		return opts, err
	}
	if len(urls) == 2 && grpcURL.RequestURI() != "/" {
		return opts, errors.New("GRPC_URL takes no path; name the method with --method")
	}
	opts.grpcURL = &url.URL{Scheme: grpcURL.Scheme, Host: grpcURL.Host, Path: *method}
	return opts, nil
}

// parseInterspersed lets flags follow arguments, where Parse alone stops.
func parseInterspersed(flags *flag.FlagSet, args []string) (rest []string, err error) {
	for {
		if err := flags.Parse(args); err != nil || flags.NArg() == 0 {
			return rest, err
		}
		rest, args = append(rest, flags.Arg(0)), flags.Args()[1:]
	}
}

func parseURL(name, text string) (*url.URL, error) {
	parsed, err := url.Parse(text)
	if err != nil || (parsed.Scheme != "http" && parsed.Scheme != "https") || parsed.Hostname() == "" {
		return nil, fmt.Errorf("%s must look like https://host[:port] or http://host[:port]", name)
	}
	if parsed.User != nil {
		return nil, fmt.Errorf("%s must not contain credentials", name)
	}
	return parsed, nil
}
