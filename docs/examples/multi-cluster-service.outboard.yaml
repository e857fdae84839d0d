# Both clusters allocate from one network, so no two pods get the same address.
clusters:
  - name: east
    kubeconfig: ./east.kubeconfig
    podCidrs: { clusterCidrs: [10.128.0.0/12], network: prod }
  - name: west
    kubeconfig: ./west.kubeconfig
    podCidrs: { clusterCidrs: [10.128.0.0/12], network: prod }
multiClusterService:
  hub: east
  members: [east, west]
  endpointExpiry: 10m
