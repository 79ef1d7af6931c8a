# Stop the build rather than overwrite the server's own hooks or the pod's
# default container. To keep them, annotate the workload with
# splitproxy/patch-server: "false".
- op: test
  path: /spec/template/spec/containers/0/lifecycle
  value: null
- op: test
  path: /spec/template/metadata/annotations/kubectl.kubernetes.io~1default-container
  value: null
# Longer than the sidecar's DRAIN_DELAY, so that the last request it accepts
# still finds the server listening.
- op: add
  path: /spec/template/spec/containers/0/lifecycle
  value:
    preStop:
      exec:
        command: [sleep, "7"]
# Being first is not enough: a later patch that names the sidecar moves it to
# the front.
- op: copy
  from: /spec/template/spec/containers/0/name
  path: /spec/template/metadata/annotations/kubectl.kubernetes.io~1default-container
