# Stands in for the argo-cd chart: the same names, labels and values for the
# server, and nothing else. ARGOCD_CHART runs the same tests on the real one.
apiVersion: v2
name: argo-cd
version: 0.0.0
