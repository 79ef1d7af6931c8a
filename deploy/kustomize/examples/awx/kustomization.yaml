# AWX on GKE. Its operator removes a container that is added to its Deployment,
# so the sidecar is added as each pod is created. AWX has no gRPC, and everything
# goes to the web port. The Service is a new one, because the operator owns
# awx-service and AWX cannot leave its port.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: splitproxy-example

resources:
  - awx.yaml
  - binding.yaml
  - service.yaml # step 2
  - ingress.yaml # step 2

components:
  - ../../components/admission-policy # from Kubernetes 1.36, admission-policy-v1
