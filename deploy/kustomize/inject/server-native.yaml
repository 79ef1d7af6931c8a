# Stop the build rather than overwrite the server's own hooks. To keep them,
# annotate the workload with splitproxy/patch-server: "false".
- op: test
  path: /spec/template/spec/containers/0/lifecycle
  value: null
# The server must outlive the ingress's last requests to this pod.
- op: add
  path: /spec/template/spec/containers/0/lifecycle
  value:
    preStop:
      sleep:
        seconds: 5
