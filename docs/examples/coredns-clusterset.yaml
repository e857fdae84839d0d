# Lets CoreDNS read ServiceImports. Apply to every member after the CRDs, and before you change the Corefile.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: coredns-clusterset
rules:
  - apiGroups: [multicluster.x-k8s.io]
    resources: [serviceimports]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: coredns-clusterset
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: coredns-clusterset
subjects:
  - kind: ServiceAccount
    name: coredns
    namespace: kube-system
