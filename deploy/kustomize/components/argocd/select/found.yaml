# Changes nothing, because no Deployment has the field that it names.
apiVersion: builtin
kind: ReplicaCountTransformer
metadata:
  name: argocd-server-must-exist
replica:
  name: "<this build has no Argo CD server: no Deployment is labelled app.kubernetes.io/name=argocd-server>"
fieldSpecs:
  - {kind: Deployment, path: none}
