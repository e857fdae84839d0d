clusters:
  # Routes go into every table that has the tag kubernetes.io/cluster/east.
  - name: east
    kubeconfig: ./east.kubeconfig
    podCidrs:
      clusterCidrs: [10.244.0.0/16, "fd00:10::/56"]
      network: prod
    routes:
  - name: west
    kubeconfig: ./west.kubeconfig
    podCidrs:
      clusterCidrs: [10.244.0.0/16]
      network: prod
    routes:
      routeTableIds: [rtb-0123456789abcdef0]
  # kube-controller-manager still allocates this cluster's CIDRs.
  - name: south
    kubeconfig: ./south.kubeconfig
    routes:
      clusterId: legacy
