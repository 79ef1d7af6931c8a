nameOverride: argocd
global: {env: [], extraVolumes: []}
configs: {params: {}}
server:
  name: server
  containerPorts: {server: 8080, metrics: 8083}
  extraArgs: []
  env: []
  initContainers: []
  volumes: []
  lifecycle: {}
  podLabels: {}
  podAnnotations: {}
  livenessProbe: {enabled: true, periodSeconds: 10, failureThreshold: 3}
  startupProbe: {enabled: false, periodSeconds: 10, failureThreshold: 20}
  readinessProbe: {enabled: true, periodSeconds: 10, failureThreshold: 3}
  metrics: {enabled: false}
  ingress: {enabled: false, controller: generic}
