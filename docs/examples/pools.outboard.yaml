clusters:
  # Pools come first. The configured range takes the Nodes that no pool serves.
  - name: east
    kubeconfig: ./east.kubeconfig
    podCidrs:
      clusterCidrs: [10.244.0.0/23]
      pools: true
  # Each Node's sizes come from its instance's tags, and are /26 and /64 without them.
  - name: west
    kubeconfig: ./west.kubeconfig
    podCidrs:
      clusterCidrs: [10.128.0.0/16, "fd00:10::/56"]
      nodeMaskSizeIPv4: 26
      allocator: cloud
