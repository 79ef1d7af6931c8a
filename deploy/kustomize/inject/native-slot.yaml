# A JSON patch cannot append to a list that may be missing. This placeholder
# makes sure of the list, and native.yaml removes it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      initContainers:
        - name: splitproxy
